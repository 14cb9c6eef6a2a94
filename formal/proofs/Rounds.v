(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(*
 * A front end with an anchored backend (rounds.c). The link is constant cover whose slots leave when
 * the adversary says, and that adversary is told every public state that the front end has been in.
 * With a gap of 0 it may send a slot at any time, so rounds are one of the things that it can do.
 *)
From Pacer.model Require Import Door.
From Pacer.model Require Applications Cover Load.
From Pacer.proofs Require Admission OneShape.

Definition front c L up1 up2 T A :=
  run (Load.admitting c L) (Exchanges.start c up1 up2, Load.empty_line) (Filler.fillers c T) A.

(* Anchors, classes and all else that the front end's shaper knew, after each of n rounds. *)
Definition told c L up1 up2 T A n := map (fun k => shown (front c L up1 up2 T A k)) (seq 0 (S n)).

Definition link c up1 up2 B := run (Cover.shaper c) (Cover.start c up1 up2) (Cover.fillers c B).

Theorem one_plan_one_link c L up1 up2 P T1 T2 A n b up3 up4 B1 B2 orders m :
  Applications.valid c -> Applications.follows c P T1 -> Applications.follows c P T2 ->
  Cover.burst b = 0 ->
  shown (link b up3 up4 B1 (orders (told c L up1 up2 T1 A n)) m) =
  shown (link b up3 up4 B2 (orders (told c L up1 up2 T2 A n)) m).
Proof.
  intros Valid F1 F2 Constant. replace (told c L up1 up2 T2 A n) with (told c L up1 up2 T1 A n).
  - apply OneShape.equal_doors_equal_states. now rewrite !OneShape.constant_cover_never_asks.
  - apply map_ext. intro. eapply Admission.one_plan_one_line; eassumption.
Qed.
