export { Engine, type EngineOptions, type StageOptions } from './engine.js';
export { createEngine, type EngineData, type EngineResource, type StagedEngine } from './standalone.js';
export type { DropPlan } from './manage/drop-plan.js';
export { PipelineManager, type DropRequest, type RetriedLoad } from './manage/manager.js';
export type { PackageSummary } from './manage/packages.js';
export type { ResourceStatus, StoredStatus } from './manage/status.js';
export { listPipelines, type PipelineIdentity } from './packages/store.js';
export { listTraces, readTrace } from './trace/store.js';
