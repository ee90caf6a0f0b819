#include "image/decoder.h"

#include "base/memory.h"

#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include <jpeglib.h> // after stdio.h, which it needs

#include <jerror.h>

// Encoders write about ten; each one costs a pass over the whole picture.
enum { MAX_SCANS = 500, EXIF_MARKER = JPEG_APP0 + 1, PROFILE_MARKER = JPEG_APP0 + 2 };

typedef struct {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf failed;
    Decoding *decoding;
    Error *error;
} Reader;

static void on_error(j_common_ptr jpeg) {
    Reader *reader = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF)
        error_set(reader->error, STATUS_FAILED, DECODER_CUT_SHORT);
    else if (code == JERR_BAD_PRECISION || code == JERR_SOF_UNSUPPORTED || code == JERR_CONVERSION_NOTIMPL)
        error_set(reader->error, STATUS_FAILED,
                  "this kind of JPEG is not read (%s); export it as an 8-bit JPEG or a PNG", message);
    else
        error_set(reader->error, STATUS_FAILED, "the JPEG is damaged (%s); copy or export it again", message);
    longjmp(reader->failed, 1);
}

// libjpeg only warns when it makes up pixels. The harmless warnings are those that sound cameras' files
// cause.
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    bool harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_NOT_SEQUENTIAL || code == JWRN_ADOBE_XFORM ||
                    code == JWRN_JFIF_MAJOR;
    if (code == JWRN_BOGUS_ICC)
        ((Reader *)jpeg->client_data)->decoding->notes |= IMAGE_NOTE_BAD_PROFILE;
    else if (level < 0 && !harmless)
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    Reader *reader = jpeg->client_data;
    if (reader->jpeg.input_scan_number > MAX_SCANS) {
        error_set(reader->error, STATUS_FAILED, "the JPEG has over %d scans; export it again", MAX_SCANS);
        longjmp(reader->failed, 1);
    }
}

static void read_rows(struct jpeg_decompress_struct *jpeg, Decoding *decoding) {
    bool cmyk = jpeg->jpeg_color_space == JCS_CMYK || jpeg->jpeg_color_space == JCS_YCCK;
    decoding->notes |= cmyk ? IMAGE_NOTE_CMYK : 0;
    decoding->layout = cmyk ? PIXELS_CMYK : PIXELS_RGB;
    decoding->grey = jpeg->jpeg_color_space == JCS_GRAYSCALE;
    jpeg->out_color_space = cmyk ? JCS_CMYK : JCS_RGB;
    Image *image = &decoding->image;
    int64_t row_bytes = (int64_t)image->width * (cmyk ? 4 : 3);
    if (decoding->keep_pixels)
        image->pixels = NEW(uint8_t, row_bytes * image->height);
    else // every coefficient is still decoded
        jpeg->scale_denom = 8;
    jpeg_start_decompress(jpeg);
    JSAMPARRAY scratch = jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, jpeg->output_width * 4, 1);
    for (int64_t y = 0; y < jpeg->output_height; y++) {
        JSAMPROW row = image->pixels ? image->pixels + y * row_bytes : scratch[0];
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    jpeg_finish_decompress(jpeg);
}

static void read_markers(struct jpeg_decompress_struct *jpeg, Decoding *decoding) {
    static const char xmp[] = "http://ns.adobe.com/xap/1.0/";
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
        if (marker->data_length > 6 && memcmp(marker->data, "Exif", 5) == 0)
            decoding_read_exif(decoding, marker->data, marker->data_length);
        else if (marker->marker == EXIF_MARKER && marker->data_length >= sizeof xmp &&
                 memcmp(marker->data, xmp, sizeof xmp) == 0)
            decoding_read_xmp(decoding, marker->data, marker->data_length);
    unsigned size;
    if (jpeg_read_icc_profile(jpeg, &decoding->profile, &size))
        decoding->profile_bytes = size;
}

static bool read_jpeg(Reader *reader, const uint8_t *bytes, int64_t size, Decoding *decoding) {
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    if (setjmp(reader->failed))
        return false;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reader->progress;
    jpeg_mem_src(jpeg, bytes, (unsigned long)size);
    jpeg_save_markers(jpeg, EXIF_MARKER, 0xffff);
    jpeg_save_markers(jpeg, PROFILE_MARKER, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    read_markers(jpeg, decoding);
    if (!decoding_set_size(decoding, jpeg->image_width, jpeg->image_height, reader->error))
        return false;
    read_rows(jpeg, decoding);
    return true;
}

bool decode_jpeg(const uint8_t *bytes, int64_t size, Decoding *decoding, Error *error) {
    Reader reader = {.progress.progress_monitor = on_progress, .decoding = decoding, .error = error};
    reader.jpeg.err = jpeg_std_error(&reader.errors);
    reader.jpeg.client_data = &reader;
    reader.errors.error_exit = on_error;
    reader.errors.emit_message = on_message;
    bool ok = read_jpeg(&reader, bytes, size, decoding);
    jpeg_destroy_decompress(&reader.jpeg);
    return ok;
}
