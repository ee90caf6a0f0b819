#include "image/format.h"

#include "base/files.h"
#include "base/memory.h"

#include <string.h>

#define WITH_MAGICK "`mogrify -format png FILE` (ImageMagick)"
#define WITH_LIBHEIF "`heif-convert FILE OUT.png` (libheif)"
#define WITH_LIBJXL "`djxl FILE OUT.png` (libjxl)"
#define WITH_RAW_DEVELOPER "`darktable-cli FILE OUT.png`"
#define SIGNATURE(offset, text) offset, sizeof(text) - 1, text

// The formats that are recognised only to say how to convert them.
static const struct {
    int offset, length;
    const char *signature, *name, *converter;
} other_formats[] = {
    {SIGNATURE(0, "GIF87a"), "GIF", WITH_MAGICK},
    {SIGNATURE(0, "GIF89a"), "GIF", WITH_MAGICK},
    {SIGNATURE(0, "II*\0"), "TIFF or camera raw", WITH_MAGICK},
    {SIGNATURE(0, "MM\0*"), "TIFF or camera raw", WITH_MAGICK},
    {SIGNATURE(0, "8BPS\0"), "Photoshop", WITH_MAGICK},
    {SIGNATURE(0, "\x76\x2f\x31\x01"), "OpenEXR", WITH_MAGICK},
    {SIGNATURE(4, "jP  \r\n"), "JPEG 2000", WITH_MAGICK},
    {SIGNATURE(4, "JXL \r\n"), "JPEG XL", WITH_LIBJXL},
    {SIGNATURE(0, "\xff\x0a"), "JPEG XL", WITH_LIBJXL},
    {SIGNATURE(4, "ftypavi"), "AVIF", WITH_LIBHEIF},
    {SIGNATURE(4, "ftyphe"), "HEIC", WITH_LIBHEIF},
    {SIGNATURE(4, "ftypmif1"), "HEIF", WITH_LIBHEIF},
    {SIGNATURE(4, "ftypmsf1"), "HEIF", WITH_LIBHEIF},
    {SIGNATURE(4, "ftypcrx "), "Canon raw", WITH_RAW_DEVELOPER},
    {SIGNATURE(0, "FUJIFILMCCD"), "Fujifilm raw", WITH_RAW_DEVELOPER},
};

static bool matches(const uint8_t *bytes, int64_t size, int offset, int length, const char *signature) {
    return size >= offset + length && memcmp(bytes + offset, signature, (size_t)length) == 0;
}

static ImageFormat other_format(const char *name, const char *converter, Error *why_not) {
    error_set(why_not, STATUS_FAILED, "%s files are not read; convert it to PNG or JPEG, as with %s", name,
              converter);
    return IMAGE_FORMAT_OTHER;
}

ImageFormat image_format(const uint8_t *bytes, int64_t size, Error *why_not) {
    if (matches(bytes, size, SIGNATURE(0, "\x89PNG\r\n\x1a\n")))
        return IMAGE_FORMAT_PNG;
    if (matches(bytes, size, SIGNATURE(0, "\xff\xd8\xff")))
        return IMAGE_FORMAT_JPEG;
    if (matches(bytes, size, SIGNATURE(8, "WEBPVP8")))
        return IMAGE_FORMAT_WEBP;
    for (int i = 0; i < COUNT_OF(other_formats); i++)
        if (matches(bytes, size, other_formats[i].offset, other_formats[i].length,
                    other_formats[i].signature))
            return other_format(other_formats[i].name, other_formats[i].converter, why_not);
    // Text may start with "BM" too, but has no zero where BMP has the top of its header's length.
    if (matches(bytes, size, SIGNATURE(0, "BM")) && size > 17 && bytes[17] == 0)
        return other_format("BMP", WITH_MAGICK, why_not);
    error_set(why_not, STATUS_FAILED, "%s",
              size == 0 ? "the file is empty; copy it again, or remove it"
              : matches(bytes, size, SIGNATURE(0, LFS_POINTER_START))
                  ? "it is a Git LFS pointer; run `git lfs pull` to get the picture"
                  : "its content is neither PNG nor JPEG nor WebP; copy it again, or convert it, as "
                    "with " WITH_MAGICK);
    return IMAGE_FORMAT_UNKNOWN;
}

bool image_has_picture_name(const char *path) {
    return path_has_extension(
        path, "png|jpg|jpeg|jpe|jfif|webp|gif|bmp|tif|tiff|heic|heif|hif|avif|jxl|jp2|psd|"
              "xcf|exr|hdr|tga|ppm|pgm|pbm|pnm|qoi|dds|svg|dng|cr2|cr3|nef|arw|raf|orf|rw2|pef");
}
