import * as duckdb from './stores/duckdb.mjs';
import * as files from './stores/files.mjs';
import { testUpgrade } from './suite.js';

testUpgrade(duckdb);
testUpgrade(files, { canMerge: false });
