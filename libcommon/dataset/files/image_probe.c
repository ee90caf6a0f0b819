#include "dataset/files/image_probe.h"

#include "base/files.h"
#include "base/memory.h"
#include "base/progress.h"
#include "cli/tool.h"
#include "image/format.h"
#include "image/image.h"

#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define NANOSECONDS ((int64_t)1000000000)
#define LARGE_FILE_BYTES (16 * MIB)

static int64_t to_nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * NANOSECONDS + (uint64_t)time.tv_nsec);
}

static KnownFile look_at(const char *path) {
    KnownFile file = {.name = known_file_name(path)};
    struct stat status;
    if (stat(path, &status) == 0)
        file.state = (FileState){(int64_t)status.st_ino, status.st_size, to_nanoseconds(status.st_mtim),
                                 to_nanoseconds(status.st_ctim), IMAGE_DECODER_VERSION};
    return file;
}

// A file that changed within the last tick of its file system's clock can change again and look the same.
static bool has_settled(const FileState *state) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t tick = state->changed_ns % NANOSECONDS == 0 ? 2 * NANOSECONDS : NANOSECONDS / 50;
    return state->changed_ns < to_nanoseconds(now) - tick;
}

static bool read_start(const char *path, uint8_t *start, int64_t capacity, int64_t *size, Error *error) {
    int fd;
    if (!file_open(path, &fd, size, error))
        return false;
    *size = min_i64(*size, capacity);
    bool ok = file_read_at(fd, path, start, *size, 0, error);
    close(fd);
    return ok;
}

// Reads only the start, since a folder of photos may also hold videos and archives.
static bool read_format(const char *path, ImageFormat *format, Error *error) {
    uint8_t start[IMAGE_SIGNATURE_BYTES];
    int64_t size;
    if (read_start(path, start, sizeof start, &size, error))
        *format = image_format(start, size, error);
    return *format != IMAGE_FORMAT_UNKNOWN && *format != IMAGE_FORMAT_OTHER;
}

// So that a picture over the limits is refused before all of its file is in memory.
static bool check_large_file(const char *path, int64_t size, Error *error) {
    if (size <= LARGE_FILE_BYTES)
        return true;
    uint8_t *start = NEW(uint8_t, LARGE_FILE_BYTES);
    bool ok = read_start(path, start, LARGE_FILE_BYTES, &size, error) && image_check_size(start, size, error);
    free(start);
    return ok;
}

static bool check_picture(const char *path, KnownFile *file, Error *error) {
    bool settled = has_settled(&file->state);
    char *bytes;
    int64_t size;
    if (!check_large_file(path, file->state.size, error) ||
        !file_read(path, IMAGE_MAX_FILE_BYTES, &bytes, &size, error))
        return false;
    ImageFacts facts;
    bool ok = image_decode((const uint8_t *)bytes, size, NULL, &facts, error);
    file->facts = (FileFacts){hash_bytes(bytes, size), facts.width, facts.height, facts.notes};
    file->known = ok && settled;
    free(bytes);
    return ok;
}

// Returns whether it had to decode a picture.
static bool survey_file(SurveyedFile *file, KnownFile *known) {
    bool recalled = known->known;
    ImageFormat format = IMAGE_FORMAT_UNKNOWN;
    Error error;
    file->is_picture =
        recalled || (read_format(file->shown, &format, &error) && check_picture(file->shown, known, &error));
    if (!file->is_picture && (format != IMAGE_FORMAT_UNKNOWN || image_has_picture_name(file->shown)))
        file->problem = string_copy(error.message);
    return file->is_picture && !recalled;
}

int64_t survey_add(Survey *survey, const FoundFile *file) {
    int64_t place = hash_map_add(&survey->places, hash_string(file->path), survey->count);
    if (place != HASH_MAP_ABSENT)
        return place;
    APPEND(survey->files, survey->count,
           (SurveyedFile){string_copy(file->shown), .path = string_copy(file->path)});
    return survey->count - 1;
}

bool survey_files(Survey *survey, Cache *cache, Threads threads, Error *error) {
    int64_t count = survey->count, done = 0, decoded = 0;
    survey->known = NEW(KnownFile, count);
#pragma omp parallel for num_threads(threads.waiting)
    for (int64_t i = 0; i < count; i++)
        survey->known[i] = look_at(survey->files[i].path);
    if (cache && !cache_recall_files(cache, survey->known, count, error))
        return false;
    Progress progress = progress_start("checking", "files", 0, count);
#pragma omp parallel for num_threads(threads.decoding) schedule(dynamic) reduction(+ : decoded)
    for (int64_t i = 0; i < count; i++) {
        if (tool_stop_requested())
            continue;
        decoded += survey_file(&survey->files[i], &survey->known[i]);
#pragma omp critical(survey_progress)
        progress_update(&progress, ++done, NULL);
    }
    progress_finish(&progress);
    survey->decoded = decoded;
    return !tool_stop_requested() || fail_try_again(error, STOPPED_MESSAGE);
}

void survey_free(Survey *survey) {
    for (int64_t i = 0; i < survey->count; i++) {
        free(survey->files[i].shown);
        free(survey->files[i].path);
        free(survey->files[i].problem);
    }
    free(survey->files);
    free(survey->known);
    hash_map_free(&survey->places);
    *survey = (Survey){0};
}
