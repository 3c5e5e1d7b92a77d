export type {
  Attachments,
  Attempt,
  Fence,
  Journal,
  JournalEntry,
  OpenStepwise,
  ReadRecords,
  RecordRow,
  StagedFiles,
  Tables,
} from './contract.js';
export { embeddedQueries, namedIn } from './queries.js';
export { RECORD_TABLES } from './record-tables.js';
export { storeJournal, storeStaging } from './stores.js';
