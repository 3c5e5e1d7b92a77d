/** For each workload with user code, the plain workload that loads the same files. The baseline runs that one. */
export const PLAIN_WORKLOADS = {
  mapped: 'csv',
  'mapped-nested': 'nested',
  filtered: 'parquet',
  'filtered-wide': 'wide',
  transformer: 'nested',
  'transformer-flat': 'csv',
};
