// All of `millrace/connector`. Every name here is a promise to connectors in other packages.
export * from './changes.js';
export * from './common.js';
export * from './destination.js';
export * from './source.js';
