import { quickOrFull } from '../support/sweeps.js';
import { testConvergence } from './suite.js';

testConvergence('duckdb', quickOrFull(3, 60));
testConvergence('files', quickOrFull(1, 8));
