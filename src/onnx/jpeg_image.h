/* jpeg_image: a JPEG file as the input of an ImageNet model. Safe to call from several threads. */
#pragma once

#include "base/str.h"

bool jpeg_image_is_jpeg(struct str file);
/* Writes RESIZE_FLOATS numbers. Returns false for a file that must be left to Pillow: one that is
 * damaged, is neither grey nor RGB, or has more pixels than Pillow accepts without a warning. */
bool jpeg_image_prepare(struct str file, bool limits_pixels, float *planes);
