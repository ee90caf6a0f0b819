// Pictures: sniffing, orientation, colour profiles, and our use of the decoders.
#include "image/image.h"

#include "tests/fuzz/support.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Error error = {0};
    ImageFacts facts;
    if (!fuzz_check(image_decode(data, (int64_t)size, IMAGE_AS_PICTURE, NULL, &facts, &error), &error) ||
        (int64_t)facts.width * facts.height > 1 << 20)
        return 0;
    Image image;
    ImageFacts again;
    fuzz_require(image_decode(data, (int64_t)size, IMAGE_AS_PICTURE, &image, &again, &error),
                 "what passes the check decodes");
    fuzz_require(image.width == facts.width && image.height == facts.height, "it has the checked size");
    image_free(&image);
    return 0;
}
