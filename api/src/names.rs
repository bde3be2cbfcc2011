//! The names that the manual of 0.1.0 shows outside its examples.
//!
//! The compiler checks the imports. Methods, fields and variants are links, which `cargo doc` checks.

pub mod runtime {
    //! `tensorweir::runtime`
    //!
    //! [Context::cast] [Context::copy_to] [Context::decode_image] [Context::op_functions] [Context::ops]
    //! [Context::pause_recording] [Context::persistent_tape] [Context::register_device]
    //! [Context::set_log_placement] [Context::set_soft_placement] [Context::shared_variable]
    //! [Context::snapshot] [Context::spawn] [Context::untraced] [Context::jit_compile_rewrite]
    //! [ContextBuilder::asynchronous] [ContextBuilder::cpu_devices] [ContextBuilder::filesystem]
    //! [ContextBuilder::instrumented] [ContextBuilder::jit_compile_rewrite] [ContextBuilder::log_placement]
    //! [ContextBuilder::max_nesting] [ContextBuilder::max_node_series] [ContextBuilder::max_record_size]
    //! [ContextBuilder::ops] [ContextBuilder::run_eager_op_as_function] [ContextBuilder::soft_placement]
    //! [ContextBuilder::threads] [ErrorKind::Corrupt] [ErrorKind::FailedPrecondition] [ErrorKind::Invalid]
    //! [ErrorKind::NotFound] [ErrorKind::Unsupported] [Handle::custom] [Handle::device] [Variable::assign]
    //! [Variable::assign_add] [Variable::assign_sub] [Variable::gather] [Variable::read]
    //! [Accumulator::pause] [Tape::only_watched] [Tape::pause] [Tape::recorded_ops] [Tape::stop]
    //! [Tape::weighted_gradient] [Manager::latest] [Reader::restore] [Batching::deterministic]
    //! [Batching::drop_remainder] [Batching::new] [Batching::num_parallel_calls] [Dataset::announce]
    //! [Dataset::batch_by_weight] [Dataset::batch_with] [Dataset::filter] [Dataset::from_items]
    //! [Dataset::interleave] [Dataset::map] [Dataset::parallel_map] [Dataset::parallel_map_unordered]
    //! [Dataset::records] [Dataset::records_with] [Dataset::repeat] [Dataset::repeat_forever]
    //! [Dataset::skip] [Dataset::take] [Interleave::block_length] [Interleave::parallel]
    //! [CustomDevice::shall_pin] [ParallelDevice::ids] [ParallelDevice::unpack] [Example::feature_lists]
    //! [Example::features] [Example::parse] [ExampleBuilder::bytes] [ExampleBuilder::encode]
    //! [ExampleBuilder::step] [Executor::clear_error] [Executor::shut_down]
    //! [ImportOptions::control_dependency] [ImportOptions::default_device] [ImportOptions::map_control]
    //! [ImportOptions::return_operation] [ImportOptions::uniquify_names] [ImportOptions::uniquify_prefix]
    //! [Imported::missing_unused_mappings] [Imported::operations]
    //! [InferOptions::aggressive_shape_inference] [InferOptions::assume_valid_feeds]
    //! [InferOptions::include_input_tensor_values] [InferOptions::include_output_tensor_values]
    //! [LoadOptions::max_graph_size] [Model::session] [Backward::inputs] [Backward::needs]
    //! [Backward::outputs] [OpRegistry::register] [Item::nodes_to_preserve] [Options::assume_valid_feeds]
    //! [Options::without] [TriState::Default] [TriState::On] [Adam::betas] [Adam::epsilon] [Adam::set_rate]
    //! [Optimizer::state] [Sgd::momentum] [Sgd::nesterov] [Sgd::new] [Sgd::set_rate] [Config::cpu_devices]
    //! [Config::create] [Config::decode] [Config::encode] [Config::jit] [Config::log_placement]
    //! [Config::optimize] [Config::optimizer] [Config::soft_placement] [Config::threads] [Session::extend]
    //! [Session::run_with] [Session::steps] [OnDamage::Skip] [RecordReader::damaged]
    //! [RecordReader::max_record_size] [RecordReader::on_damage] [RecordWriter::write] [Traced::steps]

    use tensorweir::runtime::autodiff::{
        Accumulator, Tape, numerical_gradient, numerical_jacobian, traced_numerical_gradient,
    };
    use tensorweir::runtime::checkpoint::{Manager, Reader};
    use tensorweir::runtime::data::{Batching, Dataset, Interleave};
    use tensorweir::runtime::device::{CustomDevice, CustomTensor, ParallelDevice, is_cancelled};
    use tensorweir::runtime::example::{Example, ExampleBuilder};
    use tensorweir::runtime::executor::Executor;
    use tensorweir::runtime::graph::infer::{InferOptions, infer};
    use tensorweir::runtime::graph::{ImportOptions, Imported};
    use tensorweir::runtime::model::{LoadOptions, Model};
    use tensorweir::runtime::npy::{read, write};
    use tensorweir::runtime::op::{Backward, OpRegistry};
    use tensorweir::runtime::optimize::{Item, Options, TriState, run};
    use tensorweir::runtime::optimizer::{Adam, Optimizer, Sgd};
    use tensorweir::runtime::session::{CancelToken, Config, RunOptions, Session};
    use tensorweir::runtime::tfrecord::{OnDamage, RecordReader, RecordWriter};
    use tensorweir::runtime::trace::Traced;
    use tensorweir::runtime::{
        Context, ContextBuilder, ErrorKind, Generator, Handle, Variable, Window, set_tensor_size_limit,
        tensor_size_limit,
    };
}

pub mod filesystem {
    //! `tensorweir::filesystem`
    //!
    //! [Backend::may_persist] [Backend::writable] [CachedStore::may_persist] [CachedStore::sharing]
    //! [CachedStore::with_namespace] [Condition::IfAbsent] [Condition::IfMatch] [ErrorKind::AlreadyExists]
    //! [ErrorKind::Changed] [ErrorKind::FailedPrecondition] [ErrorKind::NotFound] [ErrorKind::Unavailable]
    //! [FileSystem::announce] [FileSystem::append] [FileSystem::begin_upload] [FileSystem::builder]
    //! [FileSystem::children] [FileSystem::clear_caches] [FileSystem::complete_upload] [FileSystem::copy]
    //! [FileSystem::copy_object] [FileSystem::create_dir] [FileSystem::create_dir_all]
    //! [FileSystem::create_with] [FileSystem::delete] [FileSystem::delete_dir] [FileSystem::delete_object]
    //! [FileSystem::delete_recursively] [FileSystem::exists] [FileSystem::expand] [FileSystem::flush_disk]
    //! [FileSystem::glob] [FileSystem::is_dir] [FileSystem::list] [FileSystem::list_page]
    //! [FileSystem::put_object] [FileSystem::rename] [FileSystem::revalidate] [FileSystem::stat]
    //! [FileSystem::upload_part] [FileSystem::warm] [FileSystemBuilder::cache_dir]
    //! [FileSystemBuilder::cache_disk] [FileSystemBuilder::idle_timeout] [FileSystemBuilder::max_attempts]
    //! [FileSystemBuilder::shared_cache] [FileSystemBuilder::write_memory] [HttpConfig::max_unsized]
    //! [LocalBackend::confined]

    use tensorweir::filesystem::backend::WriteBackend;
    use tensorweir::filesystem::{
        AzureConfig, Backend, CachedStore, Condition, ErrorKind, FileSystem, FileSystemBuilder, GcsConfig,
        HttpConfig, LocalBackend, S3Config, SharedCache, blocking,
    };
}

pub mod cluster {
    //! `tensorweir::cluster`
    //!
    //! [ClusterBuilder::keep_alive] [ClusterBuilder::max_reply_bytes] [ClusterBuilder::registry]
    //! [ClusterBuilder::retries] [DataService::buffer] [DataService::heartbeat] [DataService::job_name]
    //! [DataService::max_element_bytes] [DataService::prefer_uncompressed] [DataService::registry]
    //! [DataService::requests_per_worker] [DataService::require_all_workers] [DataService::timeout]
    //! [ServerDef::from_env] [ServerDef::task] [Sharding::Off]

    use tensorweir::cluster::{ClusterBuilder, DataService, ServerDef, Sharding};
}

pub mod dashboard {
    //! `tensorweir::dashboard`
    //!
    //! [Dashboard::recording] [Recording::diagnosis]

    use tensorweir::dashboard::diagnosis::diagnose;
    use tensorweir::dashboard::{Dashboard, Recording};
}

pub mod gateway {
    //! `tensorweir_gateway`

    use tensorweir_gateway::S3Endpoint;
}

pub mod monitoring {
    //! `tensorweir::monitoring`
    //!
    //! [Buckets::explicit] [Cell::add] [Cell::increment] [Cell::increment_by] [Cell::set]
    //! [Cell::try_increment_by] [Cell::value] [Histogram::to_proto] [Job::epoch] [Job::report] [Job::step]
    //! [Metric::remove] [Metric::with_series_limit] [Registry::component] [Registry::gather]
    //! [Static::error] [Static::with_series_limit] [Window::new]

    use tensorweir::monitoring::http::{Listener, metrics_router};
    use tensorweir::monitoring::inspect::{CacheSnapshot, RuntimeSnapshot};
    use tensorweir::monitoring::{
        BoolGauge, Buckets, CallbackGauge, Cell, FloatGauge, Histogram, IntGauge, Job, Metric,
        PercentileSampler, ProcessMetrics, Registry, Static, StringGauge, Summary, Window,
    };
}
