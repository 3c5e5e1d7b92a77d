import { testConvergence } from './suite.js';

testConvergence('duckdb', 60);
testConvergence('files', 8);
