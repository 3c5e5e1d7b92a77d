import * as store from '../../upgrade/stores/iceberg.mjs';
import { testUpgrade } from '../../upgrade/suite.js';

testUpgrade(store);
