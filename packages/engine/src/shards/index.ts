// What distributed runs use. It is an entry of its own, so that a plain run does not load it.
export type { Ref, RunPlan, SharedStorage, StoredFailure } from './documents.js';
export { concludeRun, type RunOutcome } from './outcome.js';
export { ShardEngine } from './shard-engine.js';
export type { StepInput, WorkerEnvironment } from './step-runner.js';
