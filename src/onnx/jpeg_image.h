/* jpeg_image: a JPEG file as the input of an ImageNet model. Safe to call from several threads. */
#pragma once

#include "base/str.h"

bool jpeg_image_is_jpeg(struct str file);
/* Writes RESIZE_FLOATS numbers. False for a file that Pillow has to judge: one that is damaged,
 * is neither grey nor RGB, or has more pixels than Pillow takes without a warning. */
bool jpeg_image_prepare(struct str file, bool limits_pixels, float *planes);
