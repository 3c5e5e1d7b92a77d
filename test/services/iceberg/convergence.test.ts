import { testConvergence } from '../../convergence/suite.js';

testConvergence('iceberg', 5);
