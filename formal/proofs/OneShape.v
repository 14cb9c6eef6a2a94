(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* The first half of the rule: the public state is a function of the values through the door. *)
From Pacer.model Require Import Door.
From Pacer.model Require Cover.

Section AnyShaper.
  Context {handoff question public event S1 S2 : Type}.
  Variable shaper : public -> event -> program handoff question public.
  Variables (F1 : filler handoff question S1) (F2 : filler handoff question S2).

  (* Values are listed newest first, so two runs that have parted share a tail. *)
  Definition parted (a b : list N) :=
    exists a' b' x y common, a = a' ++ x :: common /\ b = b' ++ y :: common /\ x <> y.

  Lemma parted_differ a b : parted a b -> a <> b.
  Proof.
    intros (a' & b' & x & y & common & -> & -> & Hxy) E.
    change (a' ++ [x] ++ common = b' ++ [y] ++ common) in E. rewrite !app_assoc in E.
    now apply app_inv_tail, app_inj_tail in E.
  Qed.

  Lemma parted_for_good a b x y : parted a b -> parted (x ++ a) (y ++ b).
  Proof.
    intros (a' & b' & u & v & common & -> & -> & H).
    exists (x ++ a'), (y ++ b'), u, v, common. now rewrite !app_assoc.
  Qed.

  Lemma execute_adds {S} (F : filler handoff question S) (p : program handoff question public) :
    forall s values, exists more, door (execute F p s values) = more ++ values.
  Proof.
    induction p as [| |q rest IH]; intros s values; simpl; [now exists []|auto|].
    destruct (IH (answer F q s) s (answer F q s :: values)) as [more ->].
    exists (more ++ [answer F q s]). now rewrite <- app_assoc.
  Qed.

  Lemma execute_parted (p q : program handoff question public) s1 s2 a b :
    parted a b -> parted (door (execute F1 p s1 a)) (door (execute F2 q s2 b)).
  Proof.
    destruct (execute_adds F1 p s1 a) as [? ->], (execute_adds F2 q s2 b) as [? ->].
    apply parted_for_good.
  Qed.

  Lemma steps_add {S} (F : filler handoff question S) events :
    forall w, exists more, door (steps shaper F events w) = more ++ door w.
  Proof.
    induction events as [|e events IH]; intro w; simpl; [now exists []|].
    edestruct IH as [x ->]. edestruct (execute_adds F) as [y ->].
    exists (x ++ y). apply app_assoc.
  Qed.

  Definition in_step (a : world public S1) (b : world public S2) :=
    shown a = shown b /\ door a = door b \/ parted (door a) (door b).

  Lemma execute_in_step p : forall s1 s2 values,
    in_step (execute F1 p s1 values) (execute F2 p s2 values).
  Proof.
    induction p as [| |q rest IH]; intros s1 s2 values; simpl; [now left|auto|].
    destruct (N.eq_dec (answer F1 q s1) (answer F2 q s2)) as [->|Differ]; [apply IH|].
    right. apply execute_parted. now exists [], [], (answer F1 q s1), (answer F2 q s2), values.
  Qed.

  Lemma steps_in_step events : forall a b,
    in_step a b -> in_step (steps shaper F1 events a) (steps shaper F2 events b).
  Proof.
    induction events as [|e events IH]; intros a b H; [exact H|]. apply IH.
    destruct H as [[-> ->]|H]; [apply execute_in_step|right; now apply execute_parted].
  Qed.

  Theorem equal_doors_equal_states start A n :
    door (run shaper start F1 A n) = door (run shaper start F2 A n) ->
    shown (run shaper start F1 A n) = shown (run shaper start F2 A n).
  Proof.
    assert (H : in_step (run shaper start F1 A n) (run shaper start F2 A n)).
    { induction n as [|n IH]; [now left|]. simpl. destruct IH as [[E D]|P].
      - rewrite E. apply steps_in_step. now left.
      - right. edestruct (steps_add F1) as [? ->], (steps_add F2) as [? ->].
        now apply parted_for_good. }
    destruct H as [[E _]|P]; [auto|]. intro E. now apply parted_differ in P.
  Qed.
End AnyShaper.

Section ConstantCover.
  Import Cover.
  Variable c : schedule.
  Hypothesis Constant : burst c = 0.
  Context {S : Type} (F : filler handoff question S).

  Definition never_asked (w : world tunnel S) :=
    door w = [] /\ grid_due (client (shown w)) = None /\ grid_due (server (shown w)) = None.

  Lemma step_never_asks e w :
    never_asked w -> never_asked (execute F (shaper c (shown w) e) (hidden w) (door w)).
  Proof.
    intros (D & HC & HS). unfold never_asked.
    destruct e as [|[]|[]|[]|[]|[]|[]]; cbn; unfold on_arrival, on_slot;
      rewrite ?Constant, ?HC, ?HS; cbn;
      repeat match goal with
             | |- context [match ?x with _ => _ end] => destruct x; cbn
             end; auto.
  Qed.

  Theorem constant_cover_never_asks up1 up2 A n :
    door (run (shaper c) (start c up1 up2) F A n) = [].
  Proof.
    enough (H : never_asked (run (shaper c) (start c up1 up2) F A n)) by apply H.
    induction n as [|n IH]; simpl; [unfold start; now rewrite Constant|].
    revert IH. generalize (run (shaper c) (start c up1 up2) F A n). intro w.
    generalize (A n (shown w)). intro events. revert w.
    induction events; simpl; auto using step_never_asks.
  Qed.
End ConstantCover.
