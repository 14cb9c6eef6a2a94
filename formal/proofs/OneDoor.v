(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* The second half of the rule: the values through the door depend only on the plan. *)
From Pacer.proofs Require Import Steps.

Lemma safe_together F1 F2 answers goal1 goal2 work : forall z1 z2 values,
  safe F1 answers goal1 work z1 -> safe F2 answers goal2 work z2 ->
  let a := execute F1 work z1 values in
  let b := execute F2 work z2 values in
  shown a = shown b /\ door a = door b /\ goal1 (shown a) (hidden a) /\ goal2 (shown b) (hidden b).
Proof.
  induction work as [| |q rest IH]; intros z1 z2 values; cbn; auto.
  intros [-> ?] [-> ?]. now apply IH.
Qed.

Theorem one_plan_one_door c P T1 T2 up1 up2 A n :
  valid c -> follows c P T1 -> follows c P T2 ->
  door (run (shaper c) (start c up1 up2) (fillers c T1) A n) =
  door (run (shaper c) (start c up1 up2) (fillers c T2) A n).
Proof.
  intros Valid (upto1 & Fit1 & Rule1) (upto2 & Fit2 & Rule2).
  set (together (a b : world tunnel (table stream)) :=
         shown a = shown b /\ door a = door b /\
         invariant c P upto1 T1 (shown a) (hidden a) /\
         invariant c P upto2 T2 (shown b) (hidden b)).
  assert (Steps : forall events a b, together a b ->
    together (steps (shaper c) (fillers c T1) events a) (steps (shaper c) (fillers c T2) events b)).
  { induction events as [|e events IH]; intros a b H; [exact H|]. apply IH.
    destruct H as (E & D & I1 & I2). rewrite <- E, <- D in *.
    eapply safe_together; now apply keeps_any. }
  enough (H : together (run (shaper c) (start c up1 up2) (fillers c T1) A n)
                       (run (shaper c) (start c up1 up2) (fillers c T2) A n)) by apply H.
  induction n as [|n IH]; cbn [run].
  - do 2 (split; [reflexivity|]). split; now apply invariant_at_start.
  - rewrite (proj1 IH). now apply Steps.
Qed.
