export { batchOfSlices } from './arrow.js';
export { queryArrow, queryRows } from './query.js';
export { rowsOfChunk, rowsOfSlices } from './rows.js';
export { slicesOf, type ResultColumn, type Slice } from './slices.js';
