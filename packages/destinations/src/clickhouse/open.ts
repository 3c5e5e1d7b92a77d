import type { ConnectOptions } from '@millrace/core';
import type { ReadRecords } from '@millrace/connector';
import type { OpenStepwise } from '@millrace/connector/stepwise/index';
import { ClickHouseDatabase } from './database.js';
import { TableJournal } from './journal.js';
import { ClickHouseServer, type ClickHouseAddress } from './server.js';
import type { ClickHouseStep } from './steps.js';
import { openTables } from './tables.js';

export async function openClickHouse(
  address: ClickHouseAddress,
  defaultDatabase: string,
  connect: ConnectOptions,
  records: ReadRecords,
): ReturnType<OpenStepwise<ClickHouseStep>> {
  // Besides the uploads, a download and a statement may be under way.
  const server = await ClickHouseServer.open(address, connect.settings.loadWorkers + 3);
  try {
    const dataset = await ClickHouseDatabase.open(server, connect.dataset ?? defaultDatabase, connect.access);
    return { journal: new TableJournal(dataset), tables: openTables(dataset, connect, records) };
  } catch (error) {
    await server.close();
    throw error;
  }
}
