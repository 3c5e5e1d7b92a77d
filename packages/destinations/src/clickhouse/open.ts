import type { ConnectOptions } from '@millrace/core';
import type { ReadRecords } from '@millrace/connector';
import type { OpenStepwise } from '@millrace/connector/stepwise/index';
import { Database } from './database.js';
import { TableJournal } from './journal.js';
import { Server, type Address } from './server.js';
import type { Step } from './steps.js';
import { tablesOf } from './tables.js';

export async function openClickHouse(
  address: Address,
  defaultDatabase: string,
  connect: ConnectOptions,
  records: ReadRecords,
): ReturnType<OpenStepwise<Step>> {
  // Besides the uploads, a download and a statement may be under way.
  const server = await Server.open(address, connect.settings.loadWorkers + 3);
  try {
    const dataset = await Database.open(server, connect.dataset ?? defaultDatabase, connect.access);
    return { journal: new TableJournal(dataset), tables: tablesOf(dataset, connect, records) };
  } catch (error) {
    await server.close();
    throw error;
  }
}
