// The destination half of `millrace/connector`. A program that imports `millrace` loads every module that is named
// here, so each keeps its heavy parts behind `import()`.

// The contract.
export type {
  Abilities,
  ColumnSchema,
  ConnectOptions,
  DataSize,
  Destination,
  DestinationClient,
  FileStaging,
  KeySet,
  Load,
  LoadFilter,
  LoadRecord,
  PartitionField,
  QueryParameter,
  QueryRunner,
  QueryStaging,
  ResourceId,
  ResourceState,
  RowQuery,
  Schema,
  SeenEntry,
  StateChange,
  StoredTable,
  TableData,
  Write,
  WriteRules,
} from '@millrace/core';

// A table's new rows.
export { exportFiles } from './export/index.js';
export type { Exportable, ExportedFile, ExportFormat, ExportLimits, ExportOptions } from './export/index.js';

// Stores that change one table at a time.
export { stepwiseDestination } from './stepwise/destination.js';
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
} from './stepwise/contract.js';
