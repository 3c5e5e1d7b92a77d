export { flow, type Flow, type PageOf, type Reader, type ResourceData, type RowOf } from '@millrace/streams';
export { defineConfig, type ConfiguredPipeline, type PipelineDefinition, type ProjectConfig } from './config.js';
export { resource, source, transformer } from './decorators.js';
export { defineResource, defineSource, type Resource, type Source } from './define.js';
export { exitWithError } from './exit-with-error.js';
export type { FollowOptions } from './follow.js';
export type { DataRunOptions, SourceRunOptions } from './prepared-run.js';
export type { Validated } from './option-types.js';
export type { NamedResourceOptions, SourceOptions, TransformerData, TransformerOptions } from './options.js';
export {
  pipeline,
  prepare,
  type Pipeline,
  type PipelineOptions,
  type Runnable,
  type RunOptionsFor,
} from './pipeline.js';
export { isDeclared as isRunnableSource } from './prepared-run.js';
