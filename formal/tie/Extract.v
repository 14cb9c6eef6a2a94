(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* The model as OCaml. Numbers become 63-bit integers, which hold a century of nanoseconds. *)
From Coq Require Import Extraction ExtrOcamlBasic ExtrOcamlZInt.
From Pacer.model Require Import Door.
From Pacer.model Require Cover Exchanges Filler Host Load Marks Visits.

Extraction Blacklist Bool List Nat.
Extract Inlined Constant N.eqb => "(fun (a : int) b -> a = b)".
Extract Inlined Constant N.leb => "(fun (a : int) b -> a <= b)".
Extract Inlined Constant N.ltb => "(fun (a : int) b -> a < b)".

Separate Extraction
  steps Marks.mark Marks.bytes_in Marks.has_fin
  Exchanges.start Exchanges.shaper Load.admitting Load.empty_line Filler.fillers
  Host.on_cell Host.on_ack Host.timers Host.turn Host.finish
  Cover.start Cover.shaper Cover.fillers
  Visits.start Visits.shaper Visits.fillers.
