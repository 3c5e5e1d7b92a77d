import * as store from '../../upgrade/stores/postgres.mjs';
import { testUpgrade } from '../../upgrade/suite.js';

testUpgrade(store);
