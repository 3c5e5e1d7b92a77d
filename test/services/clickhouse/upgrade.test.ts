import * as store from '../../upgrade/stores/clickhouse.mjs';
import { testUpgrade } from '../../upgrade/suite.js';

testUpgrade(store);
