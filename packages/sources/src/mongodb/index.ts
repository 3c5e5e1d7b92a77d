export { mongodb, type Mongodb } from './mongodb.js';
export type { MongodbCollectionOptions, MongodbOptions } from './options.js';
