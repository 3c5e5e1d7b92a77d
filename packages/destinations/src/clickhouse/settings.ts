// These settings are sent with each request, so that no default of a server or a profile can change a result.
import { RESULT_SETTINGS } from './values.js';

export type ServerSettings = Readonly<Record<string, string | number | boolean>>;

const LIMITS = ['read', 'result', 'set', 'join', 'group_by', 'sort', 'distinct', 'timeout'];

/** These apply to users' queries as well as to Millrace's own statements. */
const COMMON: ServerSettings = {
  ...RESULT_SETTINGS,
  // A limit with the mode `break` would cut a result short without a word.
  ...Object.fromEntries(LIMITS.map((limit) => [`${limit}_overflow_mode`, 'throw'])),
  // The answer starts when the statement has ended, so a failure always comes as a status and never amid rows.
  wait_end_of_query: 1,
  http_write_exception_in_output_format: 0,
  session_timezone: 'UTC',
  enable_time_time64_type: 1,
  apply_deleted_mask: 1,
  use_query_cache: 0,
  extremes: 0,
  limit: 0,
  offset: 0,
};

/** For users' queries. */
export const QUERY_SETTINGS: ServerSettings = {
  ...COMMON,
  join_use_nulls: 1,
  date_time_input_format: 'best_effort',
  cast_string_to_date_time_mode: 'best_effort',
};

/** For Millrace's own statements. */
export const OWN_SETTINGS: ServerSettings = {
  ...COMMON,
  enable_analyzer: 1,
  join_default_strictness: 'ALL',
  join_use_nulls: 0,
  transform_null_in: 0,
  prefer_column_name_to_alias: 0,
  aggregate_functions_null_for_empty: 0,
  empty_result_for_aggregation_by_empty_set: 0,
  data_type_default_nullable: 0,
  cast_keep_nullable: 0,
  async_insert: 0,
  replace_running_query: 0,
  // Starting the formatter's threads takes longer than formatting these small results.
  output_format_parallel_formatting: 0,
};

export const INSERT_SETTINGS: ServerSettings = {
  insert_deduplicate: 0,
  max_partitions_per_insert_block: 0,
  date_time_overflow_behavior: 'throw',
  input_format_parquet_allow_missing_columns: 0,
  input_format_allow_errors_num: 0,
  input_format_allow_errors_ratio: 0,
};

export const DEFINE_SETTINGS: ServerSettings = { allow_suspicious_primary_key: 1 };

export const ALTER_SETTINGS: ServerSettings = {
  alter_sync: 2,
  mutations_sync: 2,
  lightweight_deletes_sync: 2,
  lightweight_delete_mode: 'alter_update',
};

/** A drop waits for no reader. */
export const DROP_SETTINGS: ServerSettings = {
  max_table_size_to_drop: 0,
  database_atomic_wait_for_drop_and_detach_synchronously: 0,
  check_referential_table_dependencies: 0,
};

/**
 * Table settings for the journal. The server syncs the journal's head as it does all metadata, so after a power cut
 * the rows that the head names must be there too.
 */
export const FSYNC_SETTINGS = 'fsync_after_insert = 1, fsync_part_directory = 1, min_rows_to_fsync_after_merge = 1';

/** Raises the server's limits for a long statement. The defaults suit a few hundred columns. */
export function sizeLimitsFor(sql: string): ServerSettings {
  return sql.length < 20_000
    ? {}
    : { max_query_size: sql.length * 4, max_ast_elements: sql.length * 4, max_expanded_ast_elements: sql.length * 40 };
}
