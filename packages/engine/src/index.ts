export { Engine, type EngineOptions, type StageOptions } from './engine.js';
export { createEngine, type EngineData, type EngineResource, type StagedEngine } from './standalone.js';
export { listPipelines, type PipelineIdentity } from './packages/store.js';
export { jsonLines } from './progress/json-lines.js';
export { formatEventLine, formatSummary } from './progress/summary.js';
export { aborted, toPipelineError } from './run/failure.js';
export { untilAborted, waitWithinGrace } from './extract/scheduling/stopping.js';
export { shieldFromProcessSignals, watchForStop } from './run/signals.js';
export { listTraces, readTrace } from './trace/store.js';
