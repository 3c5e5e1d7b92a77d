import { expect, test } from 'vitest';
import { adviseRefresh } from './restart.js';

test("a resource's name stays one argument in the command for a refresh", () => {
  expect(adviseRefresh('orders', 'Order Lines; $x')).toContain("--only orders 'Order Lines; $x' --refresh");
});
