import { testConvergence } from '../../convergence/suite.js';

testConvergence('postgres', 25);
