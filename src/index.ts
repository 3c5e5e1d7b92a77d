export { PipelineError, secret } from '@millrace/core';
export { duckdb } from '@millrace/destinations';
export { defineResource, defineSource, flow, pipeline, resource, source, transformer } from '@millrace/sdk';
export { filesystem, readCsv, readJson, readJsonl, readParquet } from '@millrace/sources';

export type {
  ColumnOptions,
  ContractMode,
  CursorValue,
  DataType,
  Destination,
  ErrorCode,
  IncrementalOptions,
  PipelineEvent,
  QueryParameter,
  ResourceContext,
  ResourceOptions,
  ResourceReport,
  RunOptions,
  RunReport,
  SchemaContract,
  SettingOptions,
  Stage,
  Trace,
  Warning,
  WriteDisposition,
} from '@millrace/core';
export type {
  DataRunOptions,
  Flow,
  NamedResourceOptions,
  Pipeline,
  PipelineOptions,
  Reader,
  Resource,
  ResourceData,
  RowOf,
  Source,
  SourceOptions,
  SourceRunOptions,
  TransformerOptions,
} from '@millrace/sdk';
export type { CsvOptions, FileItem, FilesystemOptions, JsonOptions, ParquetOptions, ReaderOptions } from '@millrace/sources';
