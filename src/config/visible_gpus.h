/* visible_gpus: the GPUs that CUDA_VISIBLE_DEVICES lets the server and its workers use.
 *
 * With "2,GPU-bb,-1,0", two GPUs are visible. Position 0 is the machine's GPU 2, and position 1 is
 * the GPU whose UUID starts with GPU-bb. As in CUDA, the list ends at the first entry that names no
 * device, here -1. Workers, `deviceIds` and the metrics all number GPUs by these positions. Without
 * the variable, every GPU is visible, and its position is its index on the machine. */
#pragma once

#include "base/buf.h"

/* The number of visible GPUs, or -1 if the variable is not set. */
int64_t visible_gpus_count(void);
/* The number of entries before the first that is not among nvidia-smi's lines of "INDEX, UUID".
 * CUDA ends the list there too. Sets `*missing` to that entry, if there is one. */
uint32_t visible_gpus_count_listed(struct str listing, struct str *missing);
/* The position of the GPU that nvidia-smi lists with this index and UUID, or -1 if it is hidden. */
int64_t visible_gpus_position(struct str index, struct str uuid);
/* Appends the entry that selects the GPU at `position` in a worker's own CUDA_VISIBLE_DEVICES. */
void visible_gpus_add_name(struct buf *out, uint32_t position);
