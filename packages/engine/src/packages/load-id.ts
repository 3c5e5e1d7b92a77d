import { rowIdPrefix } from '@millrace/core';
import { randomInt } from 'node:crypto';

/** The source that the records of a command's own loads name. Their resource says what the load did. */
export const OWN_SOURCE = '_mr';

const TIME_BITS = 41;
const RANDOM_BITS = 31;
const TABLE_BITS = 10;
const ROW_BITS = 128 - TIME_BITS - RANDOM_BITS - TABLE_BITS;

let lastTime = 0;

/** Returns the time at which a load began, in milliseconds since 1970. */
export function timeOfLoad(loadId: string): number {
  return Date.parse(loadId.replace(/^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)(\d{3}).*/, '$1-$2-$3T$4:$5:$6.$7Z'));
}

/**
 * Makes the hex digits that a load's row ids start with. The time comes first, so that ids rise from load to load. Then
 * a file or an index page that holds several loads' rows still covers a narrow range of ids.
 */
function makeRowIdPrefix(time: number): string {
  const prefix = (BigInt.asUintN(TIME_BITS, BigInt(time)) << BigInt(RANDOM_BITS)) | BigInt(randomInt(2 ** RANDOM_BITS));
  return prefix.toString(16).padStart((TIME_BITS + RANDOM_BITS) / 4, '0');
}

/**
 * Makes a load id, such as `20250309T081500123-0f3a…`. It sorts after `after` and after this process's earlier ids,
 * whatever the clock does.
 */
export function newLoadId(after: string | undefined): string {
  lastTime = Math.max(Date.now(), lastTime + 1, after ? timeOfLoad(after) + 1 : 0);
  return `${new Date(lastTime).toISOString().replace(/[-:.Z]/g, '')}-${makeRowIdPrefix(lastTime)}`;
}

/** A row's `_mr_id` is this plus its number: each load's prefix makes all its ids unique. */
export function firstRowId(loadId: string, tableIndex: number): bigint {
  const prefix = BigInt(`0x${rowIdPrefix(loadId)}`);
  return ((prefix << BigInt(TABLE_BITS)) | BigInt(tableIndex % 2 ** TABLE_BITS)) << BigInt(ROW_BITS);
}
