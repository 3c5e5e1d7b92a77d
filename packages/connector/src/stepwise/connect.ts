import type { ConnectOptions, DestinationClient } from '@millrace/core';
import { NEVER_ABORTED, StepwiseClient } from './client.js';
import type { OpenStepwise } from './contract.js';
import { Ledger } from './ledger.js';
import { lockLocally } from './local-lock.js';
import { readRecordTables } from './record-tables.js';
import { Writer } from './writer.js';

/** Connects without the local lock. */
export async function connectStepwise<Step>(
  id: string,
  open: OpenStepwise<Step>,
  options: ConnectOptions,
  unlock: () => void,
): Promise<DestinationClient> {
  const { journal, tables } = await open(options, (names) => readRecordTables(ledger, names));
  const ledger: Ledger = new Ledger(
    journal,
    options.dataset === undefined ? id : `the dataset "${options.dataset}" in ${id}`,
  );
  const writer = new Writer(ledger, tables, journal.attachments, options.pipeline);
  try {
    await (options.access === 'write' ? writer.begin(NEVER_ABORTED) : ledger.refresh());
  } catch (error) {
    await tables.close().catch(() => {});
    throw error;
  }
  return new StepwiseClient(options, ledger, tables, writer, unlock);
}

/** A client that writes holds the pipeline's local lock until it closes. */
export async function lockAndConnect<Step>(
  id: string,
  open: OpenStepwise<Step>,
  options: ConnectOptions,
): Promise<DestinationClient> {
  const unlock = options.access === 'write' ? await lockLocally(id, options) : (): void => {};
  try {
    return await connectStepwise(id, open, options, unlock);
  } catch (error) {
    unlock();
    throw error;
  }
}
