// Rows from code, without a class. A second load brings a fraction and a new key, and the table follows.
import { duckdb, flow, pipeline } from 'millrace';

interface Reading {
  sensor: string;
  takenAt: Date;
  levelCm: number;
  battery?: { volts: number };
}

const OFFLINE = -1;

function* readings(day: number, read: (minute: number) => Pick<Reading, 'levelCm' | 'battery'>): Generator<Reading> {
  for (let minute = 0; minute < 1440; minute++) {
    for (const sensor of ['weir', 'sluice'])
      yield { sensor, takenAt: new Date(Date.UTC(2025, 5, day, 0, minute)), ...read(minute) };
  }
}

const monday = readings(2, (minute) => ({ levelCm: minute % 60 === 0 ? OFFLINE : 80 + (minute % 7) }));
const tuesday = readings(3, (minute) => ({ levelCm: 80 + (minute % 28) / 4, battery: { volts: 3.7 } }));

const river = pipeline({ name: 'river', destination: duckdb('river.duckdb') });
await river.run(
  flow(monday).filter((reading) => reading.levelCm !== OFFLINE),
  { table: 'readings', writeDisposition: 'replace' },
);
await river.run(tuesday, { table: 'readings', writeDisposition: 'append' });

console.table(
  await river.query(`
    SELECT taken_at::DATE AS day, count(*) AS readings, max(level_cm) AS highest_cm, min(battery__volts) AS volts
    FROM readings GROUP BY day ORDER BY day`),
);
