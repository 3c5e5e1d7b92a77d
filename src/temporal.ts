import {
  createDistributedPipeline,
  type DistributedPipeline,
  type DistributedPipelineOptions,
} from '@millrace/temporal';

export type {
  DistributedPipeline,
  DistributedPipelineOptions,
  ScheduleOptions,
  TemporalOptions,
} from '@millrace/temporal';

/** Makes a pipeline that runs on many machines, by way of Temporal. It opens nothing until it is used. */
export function distributedPipeline(options: DistributedPipelineOptions): DistributedPipeline {
  return createDistributedPipeline(options, new URL('temporal-workflows.js', import.meta.url));
}
