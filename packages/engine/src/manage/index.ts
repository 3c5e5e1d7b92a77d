// What `millrace status`, `drop`, `retry` and `undo` use. It is an entry of its own, so that a plain run does not load it.
export type { DropPlan } from './drop-plan.js';
export { PipelineManager, type DropRequest, type RetriedLoad } from './manager.js';
export type { PackageSummary } from './packages.js';
export type { QuarantineContents } from './quarantine.js';
export type { QuarantinedLoad } from '../quarantine/stored-quarantine.js';
export type { LogLag } from './source-logs.js';
export type { ResourceStatus, StoredStatus } from './status.js';
export type { UndoPlan } from '../undo/undo-plan.js';
export { withUnfinished } from './packages.js';
