// The destination half of `millrace/connector`. A program that imports `millrace` loads every module that is named
// here, so each keeps its heavy parts behind `import()`.

// The contract.
export type {
  Abilities,
  ColumnDrop,
  ColumnSchema,
  ConnectOptions,
  DataSize,
  Destination,
  DestinationClient,
  FileStaging,
  KeySchema,
  KeySet,
  Load,
  LoadFilter,
  LoadRecord,
  NativeType,
  PartitionField,
  PartitionTransform,
  QueryParameter,
  QueryRunner,
  QueryStaging,
  ResourceId,
  ResourceState,
  RowQuery,
  Schema,
  SeenChange,
  SeenEntry,
  SeenPage,
  StateChange,
  StoredTable,
  TableData,
  TableSchema,
  TableWriter,
  Write,
  WriteRules,
} from '@millrace/core';

// A table's new rows, as columns or as files.
export { ColumnReader } from './export/column-reader.js';
export type { ColumnBatch, ColumnVector } from './export/column-batch.js';
export { exportFiles } from './export/index.js';
export type { Exportable, ExportedFile, ExportFormat, ExportLimits, ExportOptions } from './export/index.js';

// SQL databases that have transactions.
export { sqlDestination } from './sql/destination.js';
export { lookUpWithIn, STANDARD_SQL } from './sql/dialect.js';
export { alreadyRunning, runKey } from './sql/runs.js';
export { decodeRows } from './sql/text-results.js';
export type { SqlConnection, SqlDestinationOptions, SqlUpload } from './sql/connection.js';
export type { KeyLookup, KeyPair, SqlDialect, SqlValue } from './sql/dialect.js';
export type { SqlDataset, SqlSession, WantedIndex } from './sql/session.js';
export type { TextColumn, TextResult } from './sql/text-results.js';

// Stores that change one table at a time.
export type { CompactedTable, Compaction, CompactionLimits, TableShape } from '@millrace/core';
export type { PrepareCompaction, TableCompactor } from './stepwise/compaction.js';
export { stepwiseDestination } from './stepwise/destination.js';
export { IrreversibleStepError, StaleStepError } from './stepwise/failures.js';
export type {
  Attachments,
  CommitAttempt,
  Fence,
  Journal,
  JournalEntry,
  ReadRecords,
  StagedFiles,
  StepwiseOptions,
  StepwiseTables,
  UndoContext,
} from './stepwise/contract.js';
