#include "tests/sim/device/report.h"

#include "tests/sim/device/settings.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

SimCounts sim_counts;

__attribute__((format(printf, 2, 0))) static void say(const char *verb, const char *format, va_list values) {
    char text[1024];
    vsnprintf(text, sizeof text, format, values);
    fprintf(stderr, "simulated GPU %s: %s\n", verb, text);
}

void sim_stop(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fflush(stdout);
    say("stopped", format, values);
    va_end(values);
    _exit(SIM_STOP_STATUS);
}

void sim_log_refusal(const char *format, ...) {
    va_list values;
    va_start(values, format);
    say("refused", format, values);
    va_end(values);
    sim_counts.refusals++;
}

__attribute__((destructor)) static void write_report(void) {
    const char *path = sim_settings()->report_path;
    if (!path)
        return;
    FILE *file = fopen(path, "a");
    if (!file)
        sim_stop("DIT_SIM_REPORT: cannot write %s", path);
    fprintf(file, "{\"gpu\": \"%s\"", sim_settings()->card->id);
#define FIELD(name) fprintf(file, ", \"" #name "\": %ld", sim_counts.name)
    FIELD(kernel_launches);
    FIELD(cublaslt_calls);
    FIELD(cublas_calls);
    FIELD(cudnn_calls);
    FIELD(library_flops);
    FIELD(op_launches);
    FIELD(op_flops);
    FIELD(elementwise_bytes);
    FIELD(adapter_bytes);
    FIELD(uploaded_bytes);
    FIELD(downloaded_bytes);
    FIELD(collectives);
    FIELD(collective_bytes);
    FIELD(pageable_copies);
    FIELD(stream_waits);
    FIELD(host_waits);
    FIELD(allocations);
    FIELD(peak_device_bytes);
    FIELD(peak_pinned_bytes);
    FIELD(refusals);
#undef FIELD
    fputs("}\n", file);
    if (fclose(file) != 0)
        sim_stop("DIT_SIM_REPORT: cannot write %s", path);
}
