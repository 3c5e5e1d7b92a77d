import { testConvergence } from '../../convergence/suite.js';

testConvergence('clickhouse', 5);
