#include "engine/budget/forecast.h"

#include "engine/budget/calibration.h"
#include "engine/budget/gpu_specs.h"

// Whether the device at hand would run the program's ops of this class without cuDNN.
static bool lacks_cudnn(Device *device, const Program *program, RateClass rate) {
    for (int n = 0; device && device->api->lacks_cudnn && n < program->graph->node_count; n++)
        if (program->costs->nodes[n].work.rate == rate) {
            OpCall call = graph_describe_call(program->graph, &program->graph->nodes[n].op);
            return device->api->lacks_cudnn(device, &call);
        }
    return false;
}

static double program_seconds(Device *device, const Program *program, DeviceSpeed speed) {
    if (lacks_cudnn(device, program, RATE_ATTENTION))
        speed.flops[RATE_ATTENTION] = speed.flops[RATE_OWN_ATTENTION];
    if (lacks_cudnn(device, program, RATE_ATTENTION_BACKWARD))
        speed.flops[RATE_ATTENTION_BACKWARD] = speed.flops[RATE_OWN_ATTENTION_BACKWARD];
    return cost_seconds(&program->cost, &speed);
}

// What a step's last pass takes more, since it sums the ranks' gradients.
static double all_reduce_seconds(const Program *pass, const DeviceSpeed *speed) {
    Cost last = pass->cost;
    cost_add_copy(&last, DIRECTION_BACKWARD, COPY_LINK, pass->all_reduce_bytes);
    return cost_seconds(&last, speed) - cost_seconds(&pass->cost, speed);
}

Forecast forecast_run(Device *device, const DeviceInfo *info, const Plan *plan, DType type,
                      const RunMix *mix) {
    DeviceSpeed speed = device_speed(info);
    bool is_calibrated = device && calibrate_speed(device, plan, type, &speed);
    double seconds = all_reduce_seconds(plan_program(plan, mix->parts[0].graph), &speed);
    for (const MixPart *part = mix->parts; part < mix->parts + mix->count; part++)
        seconds += part->runs * program_seconds(device, plan_program(plan, part->graph), speed);
    return (Forecast){seconds, seconds * (double)mix->steps, is_calibrated};
}
