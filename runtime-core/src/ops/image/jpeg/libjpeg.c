/* Calls libjpeg for libjpeg.rs, which documents the structs.
 *
 * libjpeg reports an error by never returning. Rust has no setjmp, and unwinding in its place would abort a
 * program that is built with panic=abort, so this part is C. */

#include <setjmp.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define JPEG_INTERNALS /* To replace the inverse DCT. */
#include <jpeglib.h>

#include <jdct.h>

/* Each scan is a pass over the image and may take a few bytes of the file. Encoders write about ten. */
#define MAX_SCANS 500

typedef struct {
  uint32_t height, width, components;
} Header;

typedef struct {
  uint32_t top, left, height, width;
} Window;

typedef struct {
  Window window;
  uint32_t channels, ratio;
  bool accurate_dct, fancy_upscaling, recover_truncated;
} Settings;

typedef void (*Idct)(const int16_t coefficients[DCTSIZE2], uint8_t samples[DCTSIZE2]);

typedef struct {
  struct jpeg_decompress_struct info; /* First, so that callbacks can cast it to the whole. */
  struct jpeg_error_mgr errors;
  struct jpeg_source_mgr source;
  struct jpeg_progress_mgr progress;
  jmp_buf on_error;
  char *message;
  Idct fast_idct;
  bool recover_truncated, may_suspend;
} Decoder;

static void fail(Decoder *decoder, const char *message) {
  snprintf(decoder->message, JMSG_LENGTH_MAX, "%s", message);
  longjmp(decoder->on_error, 1);
}

static void on_error(j_common_ptr info) {
  char message[JMSG_LENGTH_MAX];
  info->err->format_message(info, message);
  fail((Decoder *)info, message);
}

/* Warnings are about flaws that libjpeg reads past, such as stray bytes. TensorFlow accepts those files too. */
static void on_warning(j_common_ptr info) { (void)info; }

static void on_progress(j_common_ptr info) {
  Decoder *decoder = (Decoder *)info;
  if (decoder->info.input_scan_number > MAX_SCANS) fail(decoder, "it has more than 500 scans");
}

/* The whole file is in the buffer, so a call for more means that it is cut. */
static boolean on_end_of_file(j_decompress_ptr info) {
  static const JOCTET end_marker[] = {0xff, JPEG_EOI};
  Decoder *decoder = (Decoder *)info;
  if (!decoder->recover_truncated) {
    if (!decoder->may_suspend) fail(decoder, "the file is cut short");
    return FALSE;
  }
  /* libjpeg then decodes the missing coefficients as zeros. */
  info->src->next_input_byte = end_marker;
  info->src->bytes_in_buffer = sizeof end_marker;
  return TRUE;
}

static void skip_bytes(j_decompress_ptr info, long count) {
  size_t length = count > 0 ? (size_t)count : 0;
  if (length > info->src->bytes_in_buffer) length = info->src->bytes_in_buffer;
  info->src->next_input_byte += length;
  info->src->bytes_in_buffer -= length;
}

static void do_nothing(j_decompress_ptr info) { (void)info; }

static void read_header(Decoder *decoder, const uint8_t *file, size_t size) {
  decoder->info.err = jpeg_std_error(&decoder->errors);
  decoder->errors.error_exit = on_error;
  decoder->errors.output_message = on_warning;
  jpeg_create_decompress(&decoder->info);
  decoder->progress.progress_monitor = on_progress;
  decoder->info.progress = &decoder->progress;
  decoder->source = (struct jpeg_source_mgr){
      .next_input_byte = file,
      .bytes_in_buffer = size,
      .init_source = do_nothing,
      .fill_input_buffer = on_end_of_file,
      .skip_input_data = skip_bytes,
      .resync_to_restart = jpeg_resync_to_restart,
      .term_source = do_nothing,
  };
  decoder->info.src = &decoder->source;
  jpeg_read_header(&decoder->info, TRUE);
}

/* Stands in for jpeg_idct_ifast. idct.rs says why. */
static void fast_idct(j_decompress_ptr info, jpeg_component_info *component, JCOEFPTR block, JSAMPARRAY rows,
                      JDIMENSION column) {
  const IFAST_MULT_TYPE *steps = component->dct_table;
  int16_t coefficients[DCTSIZE2];
  uint8_t samples[DCTSIZE2];
  for (int i = 0; i < DCTSIZE2; i++) coefficients[i] = (int16_t)(block[i] * (int16_t)steps[i]);
  ((Decoder *)info)->fast_idct(coefficients, samples);
  for (int row = 0; row < DCTSIZE; row++) memcpy(rows[row] + column, samples + row * DCTSIZE, DCTSIZE);
}

/* Adobe's programs store how much light each ink leaves, and others how much it takes. */
static void cmyk_to_rgb(const uint8_t *cmyk, uint8_t *rgb, uint32_t width, bool is_adobe) {
  const int invert = is_adobe ? 0 : 255;
  for (; width > 0; width--, cmyk += 4, rgb += 3) {
    for (int ink = 0; ink < 3; ink++) rgb[ink] = (uint8_t)((cmyk[ink] ^ invert) * (cmyk[3] ^ invert) / 255);
  }
}

/* Returns how many rows of the window the file holds. */
static uint32_t read_window(Decoder *decoder, const Settings *settings, uint8_t *samples) {
  j_decompress_ptr info = &decoder->info;
  const Window window = settings->window;
  const bool has_inks = info->jpeg_color_space == JCS_CMYK || info->jpeg_color_space == JCS_YCCK;
  info->out_color_space = settings->channels == 1 ? JCS_GRAYSCALE : has_inks ? JCS_CMYK : JCS_RGB;
  info->scale_num = 1;
  info->scale_denom = settings->ratio;
  info->dct_method = settings->accurate_dct ? JDCT_ISLOW : JDCT_IFAST;
  info->do_fancy_upsampling = settings->fancy_upscaling;
  jpeg_start_decompress(info);
  for (int i = 0; i < info->num_components; i++) {
    if (info->idct->inverse_DCT[i] == jpeg_idct_ifast) info->idct->inverse_DCT[i] = fast_idct;
  }

  if ((uint64_t)window.left + window.width > info->output_width) fail(decoder, "the window is too wide");
  /* Interpolated colour depends on where the rows are cut, so libjpeg cuts them, as it does for TensorFlow. It
   * moves the left edge to the start of a block. Repeated colour does not depend on that, and must not be cut:
   * libjpeg corrupts its merged upsampler when given a width of one or two pixels. */
  JDIMENSION left = 0, width = info->output_width;
  if (settings->fancy_upscaling) {
    left = window.left;
    width = window.width;
    jpeg_crop_scanline(info, &left, &width);
  }
  if (window.top > 0) jpeg_skip_scanlines(info, window.top);
  const JDIMENSION components = (JDIMENSION)info->output_components;
  JSAMPARRAY row = info->mem->alloc_sarray((j_common_ptr)info, JPOOL_IMAGE, width * components, 1);
  const uint8_t *wanted = row[0] + (window.left - left) * components;
  const size_t stride = (size_t)window.width * settings->channels;

  /* Not earlier, since libjpeg cannot suspend while it skips. */
  decoder->may_suspend = true;
  uint32_t rows = 0;
  for (; rows < window.height && jpeg_read_scanlines(info, row, 1) == 1; rows++, samples += stride) {
    if (info->out_color_space == JCS_CMYK) {
      cmyk_to_rgb(wanted, samples, window.width, info->saw_Adobe_marker);
    } else {
      memcpy(samples, wanted, stride);
    }
  }
  decoder->may_suspend = false;
  /* Damage that looks like a marker ends the scan early, and is only found by reading on. */
  if (info->output_scanline == info->output_height) jpeg_finish_decompress(info);
  return rows;
}

/* The decoder is the caller's, since longjmp leaves undefined the locals of the function that called setjmp. */
static bool try_header(Decoder *decoder, const uint8_t *file, size_t size, Header *header) {
  if (setjmp(decoder->on_error)) return false;
  read_header(decoder, file, size);
  const j_decompress_ptr info = &decoder->info;
  *header = (Header){info->image_height, info->image_width, (uint32_t)info->num_components};
  return true;
}

static bool try_decode(Decoder *decoder, const uint8_t *file, size_t size, const Settings *settings,
                       uint8_t *samples, uint32_t *rows) {
  if (setjmp(decoder->on_error)) return false;
  read_header(decoder, file, size);
  *rows = read_window(decoder, settings, samples);
  return true;
}

bool tensorweir_jpeg_header(const uint8_t *file, size_t size, Header *header, char message[JMSG_LENGTH_MAX]) {
  Decoder decoder = {.message = message};
  const bool succeeded = try_header(&decoder, file, size, header);
  jpeg_destroy_decompress(&decoder.info);
  return succeeded;
}

bool tensorweir_jpeg_decode(const uint8_t *file, size_t size, const Settings *settings, Idct idct,
                            uint8_t *samples, uint32_t *rows, char message[JMSG_LENGTH_MAX]) {
  Decoder decoder = {.message = message, .fast_idct = idct, .recover_truncated = settings->recover_truncated};
  const bool succeeded = try_decode(&decoder, file, size, settings, samples, rows);
  jpeg_destroy_decompress(&decoder.info);
  return succeeded;
}
