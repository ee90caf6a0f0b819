#include "image/decoder.h"

#include "base/files.h"
#include "base/memory.h"

#include <png.h>
#include <string.h>
#include <unistd.h>

#define XMP_KEYWORD "XML:com.adobe.xmp"
#define EXIF_KEYWORD "Raw profile type exif"

// libpng lets each inflate to 8 MB.
enum { MAX_TEXTS = 4, MAX_TEXT_BYTES = 8 << 20, ANCILLARY_BIT = 0x20 };

typedef struct {
    const uint8_t *next;
    int64_t left;
    uint8_t *row; // for checking without keeping
    int texts;    // that libpng was told to read
    Error *error;
} Reader;

static void on_error(png_structp png, png_const_charp message) {
    const Reader *reader = png_get_error_ptr(png);
    error_set(reader->error, STATUS_FAILED, "the PNG is damaged (%s); copy or export it again", message);
    png_longjmp(png, 1);
}

// Warnings are about chunks that do not change the pixels.
static void on_warning(png_structp png, png_const_charp message) {
    (void)png;
    (void)message;
}

static bool comes_next(const Reader *reader, const char *keyword) {
    return reader->left > (int64_t)strlen(keyword) && memcmp(reader->next, keyword, strlen(keyword) + 1) == 0;
}

// Text chunks can inflate to gigabytes, so only those that may hold an orientation are read. A chunk's data,
// which is next, starts with its keyword.
static void choose_texts(png_structp png, Reader *reader, int64_t chunk_bytes) {
    bool wanted = reader->texts < MAX_TEXTS && chunk_bytes <= MAX_TEXT_BYTES &&
                  (comes_next(reader, XMP_KEYWORD) || comes_next(reader, EXIF_KEYWORD));
    reader->texts += wanted;
    png_set_keep_unknown_chunks(png, wanted ? PNG_HANDLE_CHUNK_AS_DEFAULT : PNG_HANDLE_CHUNK_NEVER,
                                (png_const_bytep) "tEXt\0zTXt\0iTXt\0sPLT", wanted ? 3 : 4);
}

static void require_bytes(png_structp png, const Reader *reader, int64_t count) {
    if (count <= reader->left)
        return;
    error_set(reader->error, STATUS_FAILED, DECODER_CUT_SHORT);
    png_longjmp(png, 1);
}

static void on_read(png_structp png, png_bytep data, size_t size) {
    Reader *reader = png_get_io_ptr(png);
    require_bytes(png, reader, (int64_t)size);
    memcpy(data, reader->next, size);
    reader->next += size;
    reader->left -= (int64_t)size;
    if (!(png_get_io_state(png) & PNG_IO_CHUNK_HDR))
        return;
    // libpng allocates what such a chunk claims before it reads any of it.
    if (data[4] & ANCILLARY_BIT)
        require_bytes(png, reader, png_get_uint_32(data));
    choose_texts(png, reader, png_get_uint_32(data));
}

static void read_rows(png_structp png, png_infop info, Reader *reader, Decoding *decoding) {
    decoding->grey = !(png_get_color_type(png, info) & PNG_COLOR_MASK_COLOR);
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    Image *image = &decoding->image;
    bool alpha = png_get_channels(png, info) == 4, transparent = false;
    int64_t row_bytes = (int64_t)png_get_rowbytes(png, info);
    if (decoding->keep_pixels)
        image->pixels = NEW(uint8_t, row_bytes * image->height);
    else // opaque, because a pass of an interlaced file fills only some of a row
        reader->row = memset(NEW(uint8_t, row_bytes), 255, (size_t)row_bytes);
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < image->height; y++) {
            png_read_row(png, reader->row ? reader->row : image->pixels + y * row_bytes, NULL);
            transparent =
                transparent || (alpha && reader->row && rgba_has_transparency(reader->row, image->width));
        }
    if (alpha && image->pixels)
        transparent = rgba_has_transparency(image->pixels, (int64_t)image->width * image->height);
    decoding->layout = alpha ? PIXELS_RGBA : PIXELS_RGB;
    decoding->notes |= transparent ? IMAGE_NOTE_TRANSPARENT : 0;
}

// The last one with that keyword, or NULL.
static const char *find_text(png_structp png, png_infop info, const char *keyword) {
    png_textp texts;
    for (int i = png_get_text(png, info, &texts, NULL) - 1; i >= 0; i--)
        if (strcmp(texts[i].key, keyword) == 0)
            return texts[i].text;
    return NULL;
}

static void read_extras(png_structp png, png_infop info, Decoding *decoding) {
    png_bytep data;
    png_uint_32 size;
    png_charp name;
    int compression;
    const char *xmp = find_text(png, info, XMP_KEYWORD), *exif = find_text(png, info, EXIF_KEYWORD);
    if (xmp)
        decoding_read_xmp(decoding, xmp, (int64_t)strlen(xmp));
    if (png_get_eXIf_1(png, info, &size, &data))
        decoding_read_exif(decoding, data, size);
    else if (exif)
        decoding_read_exif_text(decoding, exif);
    if (png_get_iCCP(png, info, &name, &compression, &data, &size))
        decoding_copy_profile(decoding, data, size);
}

static bool read_png(png_structp png, png_infop info, Reader *reader, Decoding *decoding) {
    if (setjmp(png_jmpbuf(png)))
        return false;
    png_set_read_fn(png, reader, on_read);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); // ours gives a better message
    png_read_info(png, info);
    if (!decoding_set_size(decoding, png_get_image_width(png, info), png_get_image_height(png, info),
                           reader->error))
        return false;
    read_rows(png, info, reader, decoding);
    png_read_end(png, info);
    read_extras(png, info, decoding);
    return true;
}

bool decode_png(const uint8_t *bytes, int64_t size, Decoding *decoding, Error *error) {
    Reader reader = {.next = bytes, .left = size, .error = error};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &reader, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    bool ok =
        info ? read_png(png, info, &reader, decoding) : fail(error, "libpng did not start; reinstall it");
    png_destroy_read_struct(&png, &info, NULL);
    free(reader.row);
    return ok;
}

bool image_write_png(const Image *image, const char *path, Error *error) {
    png_image png = {.version = PNG_IMAGE_VERSION,
                     .width = (png_uint_32)image->width,
                     .height = (png_uint_32)image->height,
                     .format = PNG_FORMAT_RGB};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(png);
    AUTO_FREE uint8_t *bytes = NEW(uint8_t, (int64_t)size);
    return png_image_write_to_memory(&png, bytes, &size, 0, image->pixels, 0, NULL)
               ? file_write_atomic(path, bytes, (int64_t)size, error)
               : fail(error, "%s: libpng could not encode it (%s); try a smaller size", path, png.message);
}

bool image_is_our_png(const char *path) {
    enum { IHDR_AT = 12, DEPTH_AT = 24, SRGB_AT = 37, IDAT_AT = 50 };
    char start[IDAT_AT + 4];
    int fd;
    Error unread;
    if (!file_open(path, &fd, NULL, &unread))
        return false;
    bool ok = file_read_at(fd, path, start, sizeof start, 0, &unread);
    close(fd);
    return ok && memcmp(start + IHDR_AT, "IHDR", 4) == 0 && memcmp(start + DEPTH_AT, "\x08\x02", 2) == 0 &&
           memcmp(start + SRGB_AT, "sRGB", 4) == 0 && memcmp(start + IDAT_AT, "IDAT", 4) == 0;
}
