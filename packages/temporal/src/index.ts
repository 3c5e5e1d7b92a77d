export type { DistributedPipelineOptions, TemporalOptions } from './options.js';
export { createDistributedPipeline, type DistributedPipeline } from './pipeline.js';
export type { ScheduleOptions } from './schedule.js';
