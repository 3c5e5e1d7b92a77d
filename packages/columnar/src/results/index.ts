export { batchOfSlices } from './arrow.js';
export { queryArrow, queryPages, queryRows } from './query.js';
export { rowsOfChunk, rowsOfSlices } from './rows.js';
export { scalarGetter } from './scalars.js';
export { slicesOf, type ResultColumn, type Slice } from './slices.js';
export { RawVector } from './vector.js';
