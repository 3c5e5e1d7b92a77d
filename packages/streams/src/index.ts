export { readCallData, readData } from './data.js';
export { fanOut } from './fan-out.js';
export { flow, createFlow, type Flow } from './flow.js';
export { orderedFlatMap } from './ordered.js';
export { canJoin, toUserContent, joinPages, pageLength, slicePage, userPages, type UserPage } from './pages.js';
export { defineReader, type Reader } from './define-reader.js';
export { Scope } from './scope.js';
export type { PageOf, ResourceData, RowOf } from './types.js';
