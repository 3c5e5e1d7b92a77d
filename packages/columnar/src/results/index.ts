export { slicesToBatch } from './arrow.js';
export { queryArrow, queryBatches, queryPages, queryRows, toParameter } from './query.js';
export { chunkToRows, createRowReader } from './rows.js';
export { scalarGetter } from './scalars.js';
export { sliceResult, type ResultColumn, type ChunkSlice } from './slices.js';
export { RawVector } from './vector.js';
