/** @file The shapes of the API's replies, which docs/api.md describes. Only the type checker reads this. */

/**
 * @typedef {{used_bytes: number, capacity_bytes: number}} TierUse
 * @typedef {{capacity_bytes: number, hit_ratio: number, missed_bytes: number}} Prediction
 * @typedef {object} Warming
 * @property {boolean} is_running
 * @property {number} files
 * @property {number} done_bytes
 * @property {number} total_bytes
 * @property {string | null} error
 *
 * @typedef {object} SharedTier
 * @property {string} address
 * @property {boolean} cluster
 * @property {boolean} up
 * @property {string | null} error
 * @property {number} used_bytes
 * @property {number} capacity_bytes 0 if there is no limit.
 *
 * @typedef {object} CacheSnapshot
 * @property {"cache"} kind
 * @property {string} name
 * @property {number} block_size
 * @property {string} eviction
 * @property {TierUse} memory
 * @property {TierUse | null} disk
 * @property {SharedTier | null} shared
 * @property {number | null} stat_ttl_seconds
 * @property {{digest: string, folder: string, files: number}[]} locks
 * @property {{url: string, sent_bytes: number, error: string | null}[]} uploads
 * @property {Record<string, number>} read_bytes
 * @property {Record<string, number>} missed_bytes
 * @property {number} origin_bytes
 * @property {number} listing_bytes
 * @property {number} origin_requests
 * @property {number} wasted_bytes
 * @property {number} working_set_bytes
 * @property {number} working_set_disk_bytes
 * @property {Prediction[]} predictions
 * @property {number} files
 * @property {Warming | null} warming
 */

/**
 * @typedef {{name: string, count: number, errors: number, seconds: number}} OpTime
 * @typedef {{name: string, dtype: string, shape: string}} TensorSpec
 * @typedef {{name: string, inputs: TensorSpec[], outputs: TensorSpec[]}} Signature
 *
 * @typedef {object} Stage
 * @property {string} pipeline
 * @property {number} position
 * @property {string} name
 * @property {number} parallelism
 * @property {number} elements
 * @property {number} busy_seconds
 * @property {number} waiting_seconds
 *
 * @typedef {object} RuntimeSnapshot
 * @property {"runtime"} kind
 * @property {string} name
 * @property {number} cores
 * @property {OpTime[]} ops
 * @property {Stage[]} stages
 * @property {number} records
 * @property {number} record_bytes
 * @property {number} damaged_records
 * @property {number} tensor_bytes
 * @property {number} tape_ops
 * @property {{name: string, is_async: boolean, queued_ops: number}[]} executors
 * @property {{name: string, kind: string}[]} devices
 * @property {{name: string, signatures: Signature[]}[]} models
 * @property {{name: string, op: string, seconds: number}[]} nodes
 *
 * @typedef {{kind: "serving", name: string, served: ServedModel[]}} ServingSnapshot
 * @typedef {{name: string, url: string, error: ?string, versions: ServedVersion[]}} ServedModel
 * @typedef {{number: number, error: ?string, signatures: ServedSignature[]}} ServedVersion
 * @typedef {{name: string, error: ?string, is_batched: boolean, requests: number, failures: number,
 *   median_seconds: number, p99_seconds: number, runs: number, queued: number}} ServedSignature
 *
 * @typedef {object} Snapshots
 * @property {string} version
 * @property {number} started_ms
 * @property {number} time_ms
 * @property {number} sample_interval_ms
 * @property {(CacheSnapshot | RuntimeSnapshot | ServingSnapshot)[]} sources
 */

/**
 * @typedef {"too_early" | "healthy" | "compute_bound" | "slow" | "failing" | "stalled"} State
 * @typedef {{from_ms: number, to_ms: number, state: State, cause: string | null, wait_share: number}} Phase
 *
 * @typedef {object} Finding
 * @property {string} cause
 * @property {string} title
 * @property {number} share
 * @property {string[]} evidence
 * @property {string} advice
 * @property {{flag: string | null} | null} change
 * @property {number} speedup
 * @property {number | null} epoch_seconds
 *
 * @typedef {object} Diagnosis
 * @property {State} state
 * @property {string} verdict
 * @property {number} from_ms
 * @property {number} to_ms
 * @property {boolean} has_steps
 * @property {number} wait_share
 * @property {number} checkpoint_share
 * @property {number | null} step_seconds
 * @property {number | null} epoch_seconds
 * @property {{cause: string, share: number}[]} waits
 * @property {Finding[]} findings
 * @property {{pipeline: string, position: number} | null} bottleneck
 * @property {Phase[]} phases
 *
 * @typedef {{name: string, epoch_steps: number | null, workers: number | null, steps: number, diagnosis: Diagnosis}} Loader
 *
 * @typedef {object} Rank
 * @property {number | null} rank
 * @property {Diagnosis} diagnosis
 * @property {number} sync_share
 * @property {number} steps
 * @property {number} read_bytes
 * @property {number} missed_bytes
 * @property {number} data_bytes
 * @property {number} cache_memory_bytes
 * @property {Record<string, number>} evicted_by
 * @property {Record<string, number | null>} values Null for one that is not finite.
 * @property {Loader[]} loaders
 *
 * @typedef {object} Job
 * @property {string} id
 * @property {string} name
 * @property {boolean} is_running
 * @property {"finished" | "interrupted" | "failed" | null} end
 * @property {number} started_ms
 * @property {number} latest_ms
 * @property {number | null} slowest_rank
 * @property {Diagnosis} diagnosis
 * @property {Rank[]} ranks
 */

/**
 * @typedef {{name: string, labels: Record<string, string>, values: (number | null)[]}} Series
 * @typedef {{times_ms: number[], series: Series[], omitted_series?: number}} History
 *
 * @typedef {object} Reading One series of a metric, as it is now.
 * @property {Record<string, string>} labels
 * @property {number | null} value
 * @property {[number | null, number][]} [buckets] Upper bounds, null for the last, and their counts.
 * @property {[number, number | null][]} [quantiles]
 * @property {number} [sum]
 * @property {number} [count]
 *
 * @typedef {{name: string, type: string, help: string, series_count: number, series: Reading[]}} Metric
 * @typedef {{metrics: Metric[], next: string | null}} MetricPage
 */

/**
 * @typedef {object} FileRow
 * @property {string} url
 * @property {number} size
 * @property {string | null} signature
 * @property {number} age_seconds
 * @property {number} blocks
 * @property {Record<string, number>[]} map The share of each slice that each tier holds.
 *
 * @typedef {{files: FileRow[], next: string | null, total: number | null}} FilePage
 * @typedef {{command: "warm" | "evict" | "cancel_warming", url: string}} Command
 *
 * @typedef {object} Report
 * @property {Snapshots} snapshots
 * @property {History} history
 * @property {Diagnosis} diagnosis
 * @property {Job[]} jobs
 * @property {Metric[]} metrics
 * @property {Record<string, FilePage>} files
 * @property {string[]} urls
 */

export {};
