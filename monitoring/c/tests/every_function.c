/* Calls every function of the library, rightly and wrongly. Valid as C and as C++.
 *
 * Prints its listeners' ports and one HistogramProto in hex, then serves until its input ends.
 * With the argument "leak" it leaves one metric undeleted, for a leak checker to find. */

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorweir_monitoring.h"

#define CHECK(condition)                                                    \
  do {                                                                      \
    if (!(condition)) {                                                     \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
      exit(1);                                                              \
    }                                                                       \
  } while (0)

#define REFUSED(call, code, words) \
  CHECK((call) == NULL && TF_GetCode(status) == (code) && strstr(TF_Message(status), (words)))

/* Declares the metric `name`, of the type TFE_Monitoring<Type>. */
#define NEW(Type, name, ...)                                                        \
  TFE_Monitoring##Type* name = TFE_MonitoringNew##Type("/c/" #name, __VA_ARGS__); \
  CHECK(name && TF_GetCode(status) == TF_OK && !*TF_Message(status))

static const char AWKWARD[] = "a \"quoted\\\" \n caf\xc3\xa9";
static TF_Status* status;

static void count(TFE_MonitoringCounterCell* cell, int64_t amount) {
  CHECK(TFE_MonitoringCounterCellValue(cell) == 0);
  TFE_MonitoringCounterCellIncrementBy(cell, amount);
  TFE_MonitoringCounterCellIncrementBy(cell, -1);
  TFE_MonitoringCounterCellIncrementBy(cell, INT64_MIN);
  CHECK(TFE_MonitoringCounterCellValue(cell) == amount);
}

static void set_int(TFE_MonitoringIntGaugeCell* cell, int64_t value) {
  CHECK(TFE_MonitoringIntGaugeCellValue(cell) == 0);
  TFE_MonitoringIntGaugeCellSet(cell, value);
  CHECK(TFE_MonitoringIntGaugeCellValue(cell) == value);
}

static void set_bool(TFE_MonitoringBoolGaugeCell* cell, bool value) {
  CHECK(!TFE_MonitoringBoolGaugeCellValue(cell));
  TFE_MonitoringBoolGaugeCellSet(cell, value);
  CHECK(TFE_MonitoringBoolGaugeCellValue(cell) == value);
}

static void expect_string(TFE_MonitoringStringGaugeCell* cell, const char* value) {
  TF_Buffer* buffer = TF_NewBuffer();
  TFE_MonitoringStringGaugeCellValue(cell, buffer);
  CHECK(TF_GetBuffer(buffer).length == strlen(value) && !strcmp((const char*)buffer->data, value));
  TF_DeleteBuffer(buffer);
}

static void set_string(TFE_MonitoringStringGaugeCell* cell, const char* value) {
  expect_string(cell, "");
  TFE_MonitoringStringGaugeCellSet(cell, value);
  expect_string(cell, value);
}

static void print_proto(TFE_MonitoringSamplerCell* cell) {
  TF_Buffer buffer; /* Uninitialized, as TensorFlow allows. */
  TFE_MonitoringSamplerCellValue(cell, &buffer);
  for (size_t i = 0; i < buffer.length; i++) printf("%02x", ((const unsigned char*)buffer.data)[i]);
  buffer.data_deallocator((void*)buffer.data, buffer.length);
}

static void* count_in_thread(void* metric) {
  for (int i = 0; i < 500; i++) {
    TFE_MonitoringCounterCellIncrementBy(
        TFE_MonitoringGetCellCounter1((TFE_MonitoringCounter1*)metric, "threads"), 1);
  }
  return NULL;
}

static void count_in_threads(TFE_MonitoringCounter1* metric) {
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) CHECK(!pthread_create(&threads[i], NULL, count_in_thread, metric));
  for (int i = 0; i < 4; i++) CHECK(!pthread_join(threads[i], NULL));
}

static void bad_metrics_are_refused(void) {
  NEW(IntGauge0, taken, status, NULL);
  REFUSED(TFE_MonitoringNewBoolGauge0("c_taken", status, ""), TF_ALREADY_EXISTS, "/c/taken");
  CHECK(!TFE_MonitoringNewIntGauge0("/c/taken", NULL, ""));
  TFE_MonitoringDeleteIntGauge0(taken);
  CHECK((taken = TFE_MonitoringNewIntGauge0("/c/taken", NULL, "")));
  TFE_MonitoringDeleteIntGauge0(taken);

  REFUSED(TFE_MonitoringNewCounter0(NULL, status, ""), TF_INVALID_ARGUMENT, "invalid name");
  REFUSED(TFE_MonitoringNewCounter0("a\xff", status, ""), TF_INVALID_ARGUMENT, "ASCII");
  REFUSED(TFE_MonitoringNewCounter1("a", status, "", NULL), TF_INVALID_ARGUMENT, "invalid name");
  REFUSED(TFE_MonitoringNewCounter2("a", status, "", "x", "x"), TF_INVALID_ARGUMENT, "already has");
  REFUSED(TFE_MonitoringNewSampler0("a", NULL, status, ""), TF_INVALID_ARGUMENT, "buckets");

  const double bad[][3] = {{1, 2, 0}, {1, 2, -1}, {1, 1, 3}, {NAN, 2, 3}, {1, 1.0001, INT32_MAX}};
  for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
    TFE_MonitoringBuckets* buckets =
        TFE_MonitoringNewExponentialBuckets(bad[i][0], bad[i][1], (int)bad[i][2]);
    REFUSED(TFE_MonitoringNewSampler0("a", buckets, status, ""), TF_INVALID_ARGUMENT, "limits");
    TFE_MonitoringDeleteBuckets(buckets);
  }
}

static void bad_listeners_are_refused(int taken_port) {
  const TW_MetricsAccess empty_token = {"", NULL, false};
  char port[16];
  snprintf(port, sizeof port, "%d", taken_port);
  REFUSED(TW_StartMetricsServer(port, NULL, status), TF_UNAVAILABLE, port);
  REFUSED(TW_StartMetricsServer("nonsense", NULL, status), TF_INVALID_ARGUMENT, "nonsense");
  REFUSED(TW_StartMetricsServer("0.0.0.0:0", NULL, status), TF_INVALID_ARGUMENT, "not loopback");
  REFUSED(TW_StartMetricsServer(NULL, &empty_token, status), TF_INVALID_ARGUMENT, "token");
}

static void null_is_harmless(void) {
  CHECK(!TFE_MonitoringGetCellCounter1(NULL, NULL));
  TFE_MonitoringCounterCellIncrementBy(NULL, 1);
  TFE_MonitoringIntGaugeCellSet(NULL, 1);
  TFE_MonitoringBoolGaugeCellSet(NULL, true);
  TFE_MonitoringStringGaugeCellSet(NULL, NULL);
  TFE_MonitoringSamplerCellAdd(NULL, 1);
  CHECK(!TFE_MonitoringCounterCellValue(NULL) && !TFE_MonitoringIntGaugeCellValue(NULL));
  CHECK(!TFE_MonitoringBoolGaugeCellValue(NULL));
  expect_string(NULL, "");
  TFE_MonitoringStringGaugeCellValue(NULL, NULL);
  TFE_MonitoringSamplerCellValue(NULL, NULL);
  CHECK(TF_GetCode(NULL) != TF_OK && *TF_Message(NULL) && !TF_GetBuffer(NULL).data);
  CHECK(!TW_MetricsServerPort(NULL));
  TFE_MonitoringDeleteCounter0(NULL);
  TFE_MonitoringDeleteBuckets(NULL);
  TF_DeleteStatus(NULL);
  TF_DeleteBuffer(NULL);
  TF_DeleteBuffer(TF_NewBuffer());
  TW_StopMetricsServer(NULL);
}

static void cells_stay_put_up_to_and_past_the_cap(void) {
  NEW(Counter1, many, status, "", "id");
  TFE_MonitoringCounterCell* first = TFE_MonitoringGetCellCounter1(many, "0");
  for (int i = 0; i < 10050; i++) {
    char id[16];
    snprintf(id, sizeof id, "%d", i);
    TFE_MonitoringCounterCellIncrementBy(TFE_MonitoringGetCellCounter1(many, id), 1);
  }
  CHECK(first == TFE_MonitoringGetCellCounter1(many, "0") && TFE_MonitoringCounterCellValue(first) == 1);
  CHECK(TFE_MonitoringGetCellCounter1(many, "late") == TFE_MonitoringGetCellCounter1(many, "later"));
  CHECK(TFE_MonitoringCounterCellValue(TFE_MonitoringGetCellCounter1(many, "__overflow__")) == 50);
  TFE_MonitoringDeleteCounter1(many);
}

static void serve(TFE_MonitoringSamplerCell* shown) {
  const TW_MetricsAccess access = {"sesame", "proxy.test, other.test", false};
  TW_MetricsServer* plain = TW_StartMetricsServer(NULL, NULL, status);
  TW_MetricsServer* guarded = TW_StartMetricsServer("127.0.0.1:0", &access, status);
  CHECK(plain && guarded);
  bad_listeners_are_refused(TW_MetricsServerPort(plain));
  printf("%d %d ", TW_MetricsServerPort(plain), TW_MetricsServerPort(guarded));
  print_proto(shown);
  puts("");
  fflush(stdout);
  while (getchar() != EOF) continue;
  TW_StopMetricsServer(plain);
  TW_StopMetricsServer(guarded);
}

int main(int argc, char** argv) {
  status = TF_NewStatus();
  if (argc > 1 && !strcmp(argv[1], "leak")) {
    CHECK(TFE_MonitoringNewCounter0("/c/leaked", status, ""));
    TF_DeleteStatus(status);
    return 0;
  }
  null_is_harmless();
  bad_metrics_are_refused();
  cells_stay_put_up_to_and_past_the_cap();

  NEW(Counter0, counter0, status, "Help with \xff\n in it.");
  NEW(Counter1, counter1, status, "", "a");
  NEW(Counter2, counter2, status, "", "a", "b");
  count(TFE_MonitoringGetCellCounter0(counter0), 6);
  count(TFE_MonitoringGetCellCounter1(counter1, AWKWARD), 7);
  count(TFE_MonitoringGetCellCounter1(counter1, "\xfe"), 8);
  count(TFE_MonitoringGetCellCounter1(counter1, "\xff"), 9);
  count(TFE_MonitoringGetCellCounter2(counter2, "xy", "z"), 10);
  count(TFE_MonitoringGetCellCounter2(counter2, "x", "yz"), 11);
  CHECK(TFE_MonitoringGetCellCounter1(counter1, NULL) == TFE_MonitoringGetCellCounter1(counter1, ""));
  count_in_threads(counter1);

  NEW(IntGauge0, int0, status, "");
  NEW(IntGauge1, int1, status, "", "a");
  NEW(IntGauge2, int2, status, "", "a", "b");
  set_int(TFE_MonitoringGetCellIntGauge0(int0), -5);
  set_int(TFE_MonitoringGetCellIntGauge1(int1, "x"), INT64_MIN);
  set_int(TFE_MonitoringGetCellIntGauge2(int2, "x", "y"), 12);

  NEW(BoolGauge0, bool0, status, "");
  NEW(BoolGauge1, bool1, status, "", "a");
  NEW(BoolGauge2, bool2, status, "", "a", "b");
  set_bool(TFE_MonitoringGetCellBoolGauge0(bool0), true);
  set_bool(TFE_MonitoringGetCellBoolGauge1(bool1, "x"), false);
  set_bool(TFE_MonitoringGetCellBoolGauge2(bool2, "x", "y"), true);

  NEW(StringGauge0, string0, status, "");
  NEW(StringGauge1, string1, status, "", "a");
  NEW(StringGauge2, string2, status, "", "a", "b");
  NEW(StringGauge3, string3, status, "", "a", "b", "c");
  NEW(StringGauge4, string4, status, "", "a", "b", "c", "d");
  set_string(TFE_MonitoringGetCellStringGauge0(string0), AWKWARD);
  set_string(TFE_MonitoringGetCellStringGauge1(string1, "w"), "raw\xff\xc3");
  set_string(TFE_MonitoringGetCellStringGauge2(string2, "w", "x"), "two");
  set_string(TFE_MonitoringGetCellStringGauge3(string3, "w", "x", "y"), "three");
  set_string(TFE_MonitoringGetCellStringGauge4(string4, "w", "x", "y", "z"), "four");

  TFE_MonitoringBuckets* buckets = TFE_MonitoringNewExponentialBuckets(1, 2, 2);
  NEW(Sampler0, sampler0, buckets, status, "");
  NEW(Sampler1, sampler1, buckets, status, "", "a");
  NEW(Sampler2, sampler2, buckets, status, "", "a", "b");
  TFE_MonitoringDeleteBuckets(buckets);
  TFE_MonitoringSamplerCellAdd(TFE_MonitoringGetCellSampler0(sampler0), 1);
  TFE_MonitoringSamplerCellAdd(TFE_MonitoringGetCellSampler0(sampler0), 5);
  TFE_MonitoringSamplerCellAdd(TFE_MonitoringGetCellSampler1(sampler1, "x"), NAN);
  TFE_MonitoringSamplerCellAdd(TFE_MonitoringGetCellSampler2(sampler2, "x", "y"), 1.5);

  serve(TFE_MonitoringGetCellSampler0(sampler0));

  TFE_MonitoringDeleteCounter0(counter0);
  TFE_MonitoringDeleteCounter1(counter1);
  TFE_MonitoringDeleteCounter2(counter2);
  TFE_MonitoringDeleteIntGauge0(int0);
  TFE_MonitoringDeleteIntGauge1(int1);
  TFE_MonitoringDeleteIntGauge2(int2);
  TFE_MonitoringDeleteBoolGauge0(bool0);
  TFE_MonitoringDeleteBoolGauge1(bool1);
  TFE_MonitoringDeleteBoolGauge2(bool2);
  TFE_MonitoringDeleteStringGauge0(string0);
  TFE_MonitoringDeleteStringGauge1(string1);
  TFE_MonitoringDeleteStringGauge2(string2);
  TFE_MonitoringDeleteStringGauge3(string3);
  TFE_MonitoringDeleteStringGauge4(string4);
  TFE_MonitoringDeleteSampler0(sampler0);
  TFE_MonitoringDeleteSampler1(sampler1);
  TFE_MonitoringDeleteSampler2(sampler2);
  TF_DeleteStatus(status);
  return 0;
}
