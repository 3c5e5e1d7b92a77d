export { PipelineError } from '@millrace/core';
export type {
  ColumnOptions,
  ContractMode,
  CursorValue,
  DataType,
  ErrorCode,
  IncrementalOptions,
  PipelineEvent,
  ResourceContext,
  ResourceOptions,
  ResourceReport,
  RunReport,
  SchemaContract,
  SettingOptions,
  Stage,
  Warning,
  WriteDisposition,
} from '@millrace/core';
