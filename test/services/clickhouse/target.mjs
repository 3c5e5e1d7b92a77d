import { ClickHouseClient } from '@clickhouse/client';
import { clickhouse } from 'millrace';
import { server } from '../support/servers.mjs';

export const destination = () => clickhouse(server('clickhouse'));

export const commitSteps = {
  'just before the intent': false,
  'just after the intent': true,
  'just after the first table': true,
};

/** Has `around(sql, send)` send each of this process's statements. Gives a function that ends it. */
export function intercept(around) {
  const shared = Object.getPrototypeOf(ClickHouseClient.prototype);
  const exec = Reflect.get(shared, 'exec');
  shared.exec = function (request) {
    return around(request.query, () => exec.call(this, request));
  };
  return () => void (shared.exec = exec);
}

export function onCommitStep(notify) {
  let isPrepared = false;
  intercept(async (sql, send) => {
    isPrepared ||= /^CREATE TABLE \S+__draft_/.test(sql);
    const isIntent = isPrepared && /^ALTER TABLE \S+_mr_journal_head/.test(sql);
    if (isIntent) notify('just before the intent');
    const result = await send();
    if (isIntent) notify('just after the intent');
    isPrepared &&= !isIntent;
    if (/^(EXCHANGE|RENAME TABLE \S+ TO \S+`orders|ALTER TABLE \S+`orders\w*` ATTACH)/.test(sql))
      notify('just after the first table');
    return result;
  });
}
