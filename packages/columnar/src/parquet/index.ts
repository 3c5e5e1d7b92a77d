// `@millrace/columnar/parquet`: reading parts of Parquet files. It is an entry of its own, so that only runs that read
// Parquet load it. The writer, which every run needs, is in the package's main entry.
export { cutIntoExcerpts, encodeExcerptSchema, type Excerpt, type ExcerptColumn } from './excerpt.js';
export {
  readFooter,
  type ChunkStatistics,
  type ColumnChunk,
  type FileColumn,
  type ParquetFooter,
  type RandomAccessFile,
} from './footer.js';
export { PHYSICAL_TYPE } from './format.js';
export { Recutter } from './recut.js';
export { readColumnStatistics, type Bound, type ColumnStatistics } from './statistics.js';
export { ARROW_SCHEMA_KEY, readDurationUnits, type ArrowColumnUnits, type DurationUnit } from './arrow-schema.js';
