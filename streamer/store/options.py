"""How RocksDB is set up for a store that only ever ingests whole files."""

from rocksdict import (
    BlockBasedIndexType,
    BlockBasedOptions,
    Cache,
    DBCompactionStyle,
    DBCompressionType,
    Env,
    Options,
    ReadOptions,
    UniversalCompactOptions,
)

KIB = 1024
MIB = 1024 * KIB
CACHE_BYTES = 64 * MIB
# While it is on, compaction starts when this many commits, or merged groups of them, overlap.
SORTED_RUNS_BEFORE_COMPACTION = 5
NEVER = 2**20  # as a number of files


def database_options(*, create: bool = False) -> Options:
    options = Options(raw_mode=True)  # otherwise rocksdict pickles
    # If it may create, RocksDB takes a database that lost CURRENT for new and deletes its tables.
    options.create_if_missing(create)

    # Most bytes are floats, which do not compress.
    options.set_compression_type(DBCompressionType.none())
    blocks = BlockBasedOptions()
    blocks.set_block_size(16 * KIB)
    # Each new id is looked for among the spilled ones. The filters and indexes that answer grow
    # with the state, so they are read in parts, through a cache of fixed size.
    blocks.set_bloom_filter(10, False)
    blocks.set_index_type(BlockBasedIndexType.two_level_index_search())
    blocks.set_partition_filters(True)
    blocks.set_cache_index_and_filter_blocks(True)
    blocks.set_pin_top_level_index_and_filter(True)
    blocks.set_block_cache(Cache(CACHE_BYTES))
    options.set_block_based_table_factory(blocks)

    options.set_disable_auto_compactions(True)  # until `Compaction` finds enough to merge
    # Every commit spans the whole key range, so levelled compaction would rewrite a whole level
    # for a few small ones. Universal compaction merges files of like size.
    options.set_compaction_style(DBCompactionStyle.universal())
    options.set_level_zero_file_num_compaction_trigger(SORTED_RUNS_BEFORE_COMPACTION)
    universal = UniversalCompactOptions()
    universal.max_size_amplification_percent = 100
    options.set_universal_compaction_options(universal)
    # Ingestion ignores write stalls, but a checkpoint would wait one out, and hold the GIL.
    options.set_level_zero_slowdown_writes_trigger(NEVER)
    options.set_level_zero_stop_writes_trigger(NEVER)
    options.set_soft_pending_compaction_bytes_limit(0)
    options.set_hard_pending_compaction_bytes_limit(0)
    # Two compactions at once, so that small commits are merged while a large merge runs.
    options.set_max_background_jobs(3)
    # A commit's sync waits behind whatever a merge has written, so merges write evenly.
    options.set_bytes_per_sync(MIB)
    # Merges yield the CPU to learning. They cannot starve: a commit waits once they lag too far.
    environment = Env()
    environment.lower_thread_pool_cpu_priority()
    options.set_env(environment)

    # RocksDB's own records grow with every commit unless they are told to roll over.
    options.set_max_manifest_file_size(MIB)
    options.set_manifest_preallocation_size(0)
    options.set_max_log_file_size(MIB)
    options.set_keep_log_file_num(3)
    options.set_stats_dump_period_sec(0)
    options.set_max_open_files(512)
    options.set_target_file_size_base(512 * MIB)
    return options


def scan_options() -> ReadOptions:
    options = ReadOptions()
    options.fill_cache(False)  # type: ignore[call-arg]  # a scan must not push the filters out
    options.set_readahead_size(512 * KIB)
    return options
