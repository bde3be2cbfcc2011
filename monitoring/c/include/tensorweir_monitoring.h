/* Tensorweir's metrics for C and C++, with the signatures of TensorFlow's TFE_Monitoring API.
 *
 * - New<Kind><N> registers a metric with N label names, or sets the status and returns NULL.
 * - GetCell<Kind><N> gives the cell for N label values: the same pointer each time, owned by the metric.
 * - Delete<Kind><N> ends the metric's export and frees it with all its cells.
 *
 * Any pointer may be NULL; otherwise it must point to a live object of its type. Strings end in NUL and
 * are copied. Threads may share metrics, cells and buckets, but not a status or buffer that is being
 * written. Nothing may be used during or after its deletion.
 *
 * This library stands in for TensorFlow's and defines the same symbols. Do not link both. */

#ifndef TENSORWEIR_MONITORING_H
#define TENSORWEIR_MONITORING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Defining this leaves out what TensorFlow's own headers declare, for code that includes those first. */
#ifndef TW_USE_TENSORFLOW_HEADERS

/* ---- Status: the outcome of the last call that was given it. ---- */

typedef enum TF_Code {
  TF_OK = 0,
  TF_CANCELLED = 1,
  TF_UNKNOWN = 2,
  TF_INVALID_ARGUMENT = 3,
  TF_DEADLINE_EXCEEDED = 4,
  TF_NOT_FOUND = 5,
  TF_ALREADY_EXISTS = 6,
  TF_PERMISSION_DENIED = 7,
  TF_RESOURCE_EXHAUSTED = 8,
  TF_FAILED_PRECONDITION = 9,
  TF_ABORTED = 10,
  TF_OUT_OF_RANGE = 11,
  TF_UNIMPLEMENTED = 12,
  TF_INTERNAL = 13,
  TF_UNAVAILABLE = 14,
  TF_DATA_LOSS = 15,
  TF_UNAUTHENTICATED = 16
} TF_Code;

typedef struct TF_Status TF_Status;
TF_Status* TF_NewStatus(void);
void TF_DeleteStatus(TF_Status* status);
TF_Code TF_GetCode(const TF_Status* status);
/* Empty after a success. Lasts until the status is written again or deleted. */
const char* TF_Message(const TF_Status* status);

/* ---- Buffer: bytes that the caller owns. ----
 * Filling one overwrites its fields without freeing what they held, so take a new one for each value.
 * A NUL follows the bytes, outside the length. */

typedef struct TF_Buffer {
  const void* data;
  size_t length;
  void (*data_deallocator)(void* data, size_t length);
} TF_Buffer;

TF_Buffer* TF_NewBuffer(void);
/* For buffers from TF_NewBuffer. Calls the deallocator, if one is set. */
void TF_DeleteBuffer(TF_Buffer* buffer);
/* A copy of the fields; the data stays the buffer's. */
TF_Buffer TF_GetBuffer(TF_Buffer* buffer);

/* ---- Counters start at 0 and only rise: a negative amount is ignored. ---- */

typedef struct TFE_MonitoringCounterCell TFE_MonitoringCounterCell;
void TFE_MonitoringCounterCellIncrementBy(TFE_MonitoringCounterCell* cell, int64_t amount);
int64_t TFE_MonitoringCounterCellValue(TFE_MonitoringCounterCell* cell);

typedef struct TFE_MonitoringCounter0 TFE_MonitoringCounter0;
TFE_MonitoringCounter0* TFE_MonitoringNewCounter0(const char* name, TF_Status* status, const char* help);
void TFE_MonitoringDeleteCounter0(TFE_MonitoringCounter0* metric);
TFE_MonitoringCounterCell* TFE_MonitoringGetCellCounter0(TFE_MonitoringCounter0* metric);

typedef struct TFE_MonitoringCounter1 TFE_MonitoringCounter1;
TFE_MonitoringCounter1* TFE_MonitoringNewCounter1(
    const char* name, TF_Status* status, const char* help, const char* label1);
void TFE_MonitoringDeleteCounter1(TFE_MonitoringCounter1* metric);
TFE_MonitoringCounterCell* TFE_MonitoringGetCellCounter1(TFE_MonitoringCounter1* metric, const char* value1);

typedef struct TFE_MonitoringCounter2 TFE_MonitoringCounter2;
TFE_MonitoringCounter2* TFE_MonitoringNewCounter2(
    const char* name, TF_Status* status, const char* help, const char* label1, const char* label2);
void TFE_MonitoringDeleteCounter2(TFE_MonitoringCounter2* metric);
TFE_MonitoringCounterCell* TFE_MonitoringGetCellCounter2(
    TFE_MonitoringCounter2* metric, const char* value1, const char* value2);

/* ---- Integer gauges start at 0. ---- */

typedef struct TFE_MonitoringIntGaugeCell TFE_MonitoringIntGaugeCell;
void TFE_MonitoringIntGaugeCellSet(TFE_MonitoringIntGaugeCell* cell, int64_t value);
int64_t TFE_MonitoringIntGaugeCellValue(TFE_MonitoringIntGaugeCell* cell);

typedef struct TFE_MonitoringIntGauge0 TFE_MonitoringIntGauge0;
TFE_MonitoringIntGauge0* TFE_MonitoringNewIntGauge0(const char* name, TF_Status* status, const char* help);
void TFE_MonitoringDeleteIntGauge0(TFE_MonitoringIntGauge0* metric);
TFE_MonitoringIntGaugeCell* TFE_MonitoringGetCellIntGauge0(TFE_MonitoringIntGauge0* metric);

typedef struct TFE_MonitoringIntGauge1 TFE_MonitoringIntGauge1;
TFE_MonitoringIntGauge1* TFE_MonitoringNewIntGauge1(
    const char* name, TF_Status* status, const char* help, const char* label1);
void TFE_MonitoringDeleteIntGauge1(TFE_MonitoringIntGauge1* metric);
TFE_MonitoringIntGaugeCell* TFE_MonitoringGetCellIntGauge1(
    TFE_MonitoringIntGauge1* metric, const char* value1);

typedef struct TFE_MonitoringIntGauge2 TFE_MonitoringIntGauge2;
TFE_MonitoringIntGauge2* TFE_MonitoringNewIntGauge2(
    const char* name, TF_Status* status, const char* help, const char* label1, const char* label2);
void TFE_MonitoringDeleteIntGauge2(TFE_MonitoringIntGauge2* metric);
TFE_MonitoringIntGaugeCell* TFE_MonitoringGetCellIntGauge2(
    TFE_MonitoringIntGauge2* metric, const char* value1, const char* value2);

/* ---- Boolean gauges start as false, and are exported as 0 or 1. ---- */

typedef struct TFE_MonitoringBoolGaugeCell TFE_MonitoringBoolGaugeCell;
void TFE_MonitoringBoolGaugeCellSet(TFE_MonitoringBoolGaugeCell* cell, bool value);
bool TFE_MonitoringBoolGaugeCellValue(TFE_MonitoringBoolGaugeCell* cell);

typedef struct TFE_MonitoringBoolGauge0 TFE_MonitoringBoolGauge0;
TFE_MonitoringBoolGauge0* TFE_MonitoringNewBoolGauge0(const char* name, TF_Status* status, const char* help);
void TFE_MonitoringDeleteBoolGauge0(TFE_MonitoringBoolGauge0* metric);
TFE_MonitoringBoolGaugeCell* TFE_MonitoringGetCellBoolGauge0(TFE_MonitoringBoolGauge0* metric);

typedef struct TFE_MonitoringBoolGauge1 TFE_MonitoringBoolGauge1;
TFE_MonitoringBoolGauge1* TFE_MonitoringNewBoolGauge1(
    const char* name, TF_Status* status, const char* help, const char* label1);
void TFE_MonitoringDeleteBoolGauge1(TFE_MonitoringBoolGauge1* metric);
TFE_MonitoringBoolGaugeCell* TFE_MonitoringGetCellBoolGauge1(
    TFE_MonitoringBoolGauge1* metric, const char* value1);

typedef struct TFE_MonitoringBoolGauge2 TFE_MonitoringBoolGauge2;
TFE_MonitoringBoolGauge2* TFE_MonitoringNewBoolGauge2(
    const char* name, TF_Status* status, const char* help, const char* label1, const char* label2);
void TFE_MonitoringDeleteBoolGauge2(TFE_MonitoringBoolGauge2* metric);
TFE_MonitoringBoolGaugeCell* TFE_MonitoringGetCellBoolGauge2(
    TFE_MonitoringBoolGauge2* metric, const char* value1, const char* value2);

/* ---- String gauges start empty, hold any bytes, and are exported in the label `value`. ---- */

typedef struct TFE_MonitoringStringGaugeCell TFE_MonitoringStringGaugeCell;
void TFE_MonitoringStringGaugeCellSet(TFE_MonitoringStringGaugeCell* cell, const char* value);
void TFE_MonitoringStringGaugeCellValue(TFE_MonitoringStringGaugeCell* cell, TF_Buffer* buffer);

typedef struct TFE_MonitoringStringGauge0 TFE_MonitoringStringGauge0;
TFE_MonitoringStringGauge0* TFE_MonitoringNewStringGauge0(
    const char* name, TF_Status* status, const char* help);
void TFE_MonitoringDeleteStringGauge0(TFE_MonitoringStringGauge0* metric);
TFE_MonitoringStringGaugeCell* TFE_MonitoringGetCellStringGauge0(TFE_MonitoringStringGauge0* metric);

typedef struct TFE_MonitoringStringGauge1 TFE_MonitoringStringGauge1;
TFE_MonitoringStringGauge1* TFE_MonitoringNewStringGauge1(
    const char* name, TF_Status* status, const char* help, const char* label1);
void TFE_MonitoringDeleteStringGauge1(TFE_MonitoringStringGauge1* metric);
TFE_MonitoringStringGaugeCell* TFE_MonitoringGetCellStringGauge1(
    TFE_MonitoringStringGauge1* metric, const char* value1);

typedef struct TFE_MonitoringStringGauge2 TFE_MonitoringStringGauge2;
TFE_MonitoringStringGauge2* TFE_MonitoringNewStringGauge2(
    const char* name, TF_Status* status, const char* help, const char* label1, const char* label2);
void TFE_MonitoringDeleteStringGauge2(TFE_MonitoringStringGauge2* metric);
TFE_MonitoringStringGaugeCell* TFE_MonitoringGetCellStringGauge2(
    TFE_MonitoringStringGauge2* metric, const char* value1, const char* value2);

typedef struct TFE_MonitoringStringGauge3 TFE_MonitoringStringGauge3;
TFE_MonitoringStringGauge3* TFE_MonitoringNewStringGauge3(
    const char* name, TF_Status* status, const char* help, const char* label1, const char* label2,
    const char* label3);
void TFE_MonitoringDeleteStringGauge3(TFE_MonitoringStringGauge3* metric);
TFE_MonitoringStringGaugeCell* TFE_MonitoringGetCellStringGauge3(
    TFE_MonitoringStringGauge3* metric, const char* value1, const char* value2, const char* value3);

typedef struct TFE_MonitoringStringGauge4 TFE_MonitoringStringGauge4;
TFE_MonitoringStringGauge4* TFE_MonitoringNewStringGauge4(
    const char* name, TF_Status* status, const char* help, const char* label1, const char* label2,
    const char* label3, const char* label4);
void TFE_MonitoringDeleteStringGauge4(TFE_MonitoringStringGauge4* metric);
TFE_MonitoringStringGaugeCell* TFE_MonitoringGetCellStringGauge4(
    TFE_MonitoringStringGauge4* metric, const char* value1, const char* value2, const char* value3,
    const char* value4);

/* ---- Samplers are histograms. A sample equal to a limit counts in the bucket that ends there. ---- */

/* `count` limits, from `scale` on, each `growth` times the last. Bad limits are reported by NewSampler.
 * Samplers copy their buckets, which may then be deleted. */
typedef struct TFE_MonitoringBuckets TFE_MonitoringBuckets;
TFE_MonitoringBuckets* TFE_MonitoringNewExponentialBuckets(double scale, double growth, int count);
void TFE_MonitoringDeleteBuckets(TFE_MonitoringBuckets* buckets);

typedef struct TFE_MonitoringSamplerCell TFE_MonitoringSamplerCell;
void TFE_MonitoringSamplerCellAdd(TFE_MonitoringSamplerCell* cell, double sample);
/* Fills the buffer with a serialized tensorflow.HistogramProto. */
void TFE_MonitoringSamplerCellValue(TFE_MonitoringSamplerCell* cell, TF_Buffer* buffer);

typedef struct TFE_MonitoringSampler0 TFE_MonitoringSampler0;
TFE_MonitoringSampler0* TFE_MonitoringNewSampler0(
    const char* name, TFE_MonitoringBuckets* buckets, TF_Status* status, const char* help);
void TFE_MonitoringDeleteSampler0(TFE_MonitoringSampler0* metric);
TFE_MonitoringSamplerCell* TFE_MonitoringGetCellSampler0(TFE_MonitoringSampler0* metric);

typedef struct TFE_MonitoringSampler1 TFE_MonitoringSampler1;
TFE_MonitoringSampler1* TFE_MonitoringNewSampler1(
    const char* name, TFE_MonitoringBuckets* buckets, TF_Status* status, const char* help,
    const char* label1);
void TFE_MonitoringDeleteSampler1(TFE_MonitoringSampler1* metric);
TFE_MonitoringSamplerCell* TFE_MonitoringGetCellSampler1(TFE_MonitoringSampler1* metric, const char* value1);

typedef struct TFE_MonitoringSampler2 TFE_MonitoringSampler2;
TFE_MonitoringSampler2* TFE_MonitoringNewSampler2(
    const char* name, TFE_MonitoringBuckets* buckets, TF_Status* status, const char* help, const char* label1,
    const char* label2);
void TFE_MonitoringDeleteSampler2(TFE_MonitoringSampler2* metric);
TFE_MonitoringSamplerCell* TFE_MonitoringGetCellSampler2(
    TFE_MonitoringSampler2* metric, const char* value1, const char* value2);

#endif /* TW_USE_TENSORFLOW_HEADERS */

/* ---- The listener serves every metric at /metrics, from threads of its own. ---- */

/* Who may scrape. All zeroes, like a NULL pointer to it, means anyone on loopback and nobody else. */
typedef struct TW_MetricsAccess {
  const char* token;       /* Scrapers must send it as a bearer token. */
  const char* allow_hosts; /* More Host names to answer to on loopback, with commas between. */
  bool no_auth;            /* Allows an address beyond loopback without a token. */
} TW_MetricsAccess;

typedef struct TW_MetricsServer TW_MetricsServer;
/* `address` is "IP:port", or only a port for 127.0.0.1. Port 0 picks a free one; NULL stands for "0". */
TW_MetricsServer* TW_StartMetricsServer(
    const char* address, const TW_MetricsAccess* access, TF_Status* status);
int TW_MetricsServerPort(const TW_MetricsServer* server);
/* Gives scrapes in progress up to 10 seconds, then frees the server. */
void TW_StopMetricsServer(TW_MetricsServer* server);

#ifdef __cplusplus
}
#endif

#endif /* TENSORWEIR_MONITORING_H */
