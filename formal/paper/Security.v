(* SPDX-License-Identifier: MIT OR GPL-2.0-only *)
(* The paper's Lemma 1, Lemma 2 and Theorem 3. *)
From Coq Require Import Arith Lia List Sorted.
From Pacer.paper Require Import Model.
Import ListNotations.

Lemma alike_app {P} (a b c d : events P) : alike a b -> alike c d -> alike (a ++ c) (b ++ d).
Proof.
  unfold alike, blank. intros H1 H2 x. rewrite !map_app, !in_app_iff, H1, H2. reflexivity.
Qed.

Lemma merge_appends {E} M (A B : list (entry E)) :
  Forall (fun u => Te u <= M) A -> Forall (fun u => M < Te u) B -> merge A B = A ++ B.
Proof.
  intros HA HB. induction HA as [|a A Ha _ IH]; [reflexivity|].
  destruct HB as [|b B Hb _]; simpl; [now rewrite app_nil_r|].
  rewrite (proj2 (Nat.leb_le _ _)), IH by lia. reflexivity.
Qed.

Lemma sorted_app {E} M (A B : list (entry E)) :
  Forall (fun u => Te u <= M) A -> Forall (fun u => M < Te u) B ->
  sorted A -> sorted B -> sorted (A ++ B).
Proof.
  intros HA HB SA SB. induction SA as [|a A _ IH Ha]; [exact SB|].
  inversion_clear HA. constructor; [now apply IH|].
  apply Forall_app. split; [exact Ha|]. eapply Forall_impl; [|exact HB]. simpl. lia.
Qed.

Lemma sorted_suffix {E} (A B : list (entry E)) : sorted (A ++ B) -> sorted B.
Proof. induction A; intro H; [exact H|]. inversion_clear H. auto. Qed.

Section Security.
  Variable S : system.
  Variable sane : priG S * pubG S -> time -> Prop.
  Hypothesis A1 : assumption1 S.
  Hypothesis A2 : assumption2 S.
  Hypothesis A3 : assumption3 S sane.
  Hypothesis A4 : assumption4 S sane.
  Hypothesis A5 : assumption5 S sane.
  Hypothesis A6 : assumption6 S.
  Hypothesis A7 : assumption7 S.
  Hypothesis Rising : temax_never_falls S sane.
  Hypothesis Ordered : updates_are_sorted S sane.
  Hypothesis Sane : guest_stays_sane S sane.

  (* (I1), (I2), and the order that Lemma 2 relies on. *)
  Definition unary (c : config S) :=
    sane (sG c) (Temax c) /\
    forall f, Forall (fun u => Tu u <= Te u) (QuH c f) /\
              Forall (fun u => Te u <= Temax c) (QuH c f) /\ sorted (QuH c f).

  Definition ahead (U1 U2 : list (entry (change S))) P1 P2 :=
    exists V, strip U1 = V ++ strip U2 /\ P2 = update S P1 V.
  Definition Iupd U1 U2 P1 P2 := ahead U1 U2 P1 P2 \/ ahead U2 U1 P2 P1.

  Definition I3 (a b : config S) :=
    snd (sE a) = snd (sE b) /\ snd (sG a) = snd (sG b) /\ alike (QG a) (QG b) /\
    (forall f, Iupd (QuH a f) (QuH b f) (sH a f) (sH b f)) /\ alike (QE a) (QE b) /\ Tg a = Tg b.

  Lemma split_app T U : fst (split_at S T U) ++ snd (split_at S T U) = U.
  Proof. induction U as [|u U IH]; simpl; [|destruct (Tu u <=? T); simpl]; congruence. Qed.

  Lemma rest_is_later T U :
    Forall (fun u => Tu u <= Te u) U -> sorted U ->
    Forall (fun v => T < snd v) (strip (snd (split_at S T U))).
  Proof.
    intros D O. induction O as [|u U _ IH Hu]; simpl; [constructor|]. inversion_clear D.
    destruct (Nat.leb_spec (Tu u) T); [now apply IH|].
    apply Forall_map. constructor; [simpl; lia|]. eapply Forall_impl; [|exact Hu]. simpl. lia.
  Qed.

  Lemma later_updates_are_hidden T V : Forall (fun v => T < snd v) V ->
    forall P, restrict S (update S P V) T = restrict S P T.
  Proof. induction 1 as [|[e t] V Ht _ IH]; intro P; simpl; [|rewrite IH, A6]; auto. Qed.

  Lemma unary_env c : unary c -> unary (env S c).
  Proof. unfold env. now destruct (FE S _ _ _) as [[? ?] ?]. Qed.

  Lemma unary_guest c : unary c -> unary (guest S c).
  Proof.
    unfold guest. destruct (FG S _ _ _ _ _) as [[[[Q U] M] p] s] eqn:E. intros [K H].
    split; [eapply Sane; eauto|]. intro f. destruct (H f) as (D & B & O). simpl.
    pose proof (A5 _ _ _ _ _ _ _ _ _ _ f K E) as After.
    pose proof (Rising _ _ _ _ _ _ _ _ _ _ f K E) as R. simpl in After, R.
    rewrite (merge_appends _ _ _ B After), !Forall_app. repeat split.
    - exact D.
    - eapply A3; eauto.
    - eapply Forall_impl; [|exact B]. simpl. lia.
    - eapply A4; eauto.
    - eapply sorted_app; eauto; eapply Ordered; eauto.
  Qed.

  Lemma unary_hypace c : unary c -> unary (hypace S (update S) c).
  Proof.
    intros [K H]. split; [exact K|]. intro f. specialize (H f). simpl.
    rewrite <- (split_app (Tg c) (QuH c f)), !Forall_app in H. intuition eauto using sorted_suffix.
  Qed.

  Lemma I3_env a b : I3 a b -> I3 (env S a) (env S b).
  Proof.
    intros (HE & HG & HQ & HU & HO & HT). unfold env. rewrite HT.
    destruct (FE S (QE a) _ _) as [[? ?] ?] eqn:E1, (FE S (QE b) _ _) as [[? ?] ?] eqn:E2.
    destruct (A1 _ _ _ _ _ _ _ _ _ _ _ HO HE E1 E2) as (? & ? & ?).
    unfold I3. simpl. auto 7 using alike_app.
  Qed.

  Lemma I3_guest a b : unary a -> unary b -> I3 a b -> I3 (guest S a) (guest S b).
  Proof.
    intros [Ka Ua] [Kb Ub] (HE & HG & HQ & HU & HO & HT). unfold guest. rewrite HT.
    destruct (FG S (QG a) _ _ _ _) as [[[[? U1] ?] ?] ?] eqn:E1.
    destruct (FG S (QG b) _ _ _ _) as [[[[? U2] ?] ?] ?] eqn:E2.
    destruct (A2 _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ _ HQ HG E1 E2) as (? & Same & ?).
    unfold I3. simpl. do 3 (split; [assumption|]). split; [|auto]. intro f.
    rewrite (merge_appends (Temax a) (QuH a f)), (merge_appends (Temax b) (QuH b f));
      try apply Ua; try apply Ub; try (eapply A5; eassumption).
    specialize (Same f).
    destruct (HU f) as [(V & HV & HP)|(V & HV & HP)]; [left|right]; exists V; unfold strip in *;
      now rewrite !map_app, HV, Same, app_assoc.
  Qed.

  Lemma Iupd_applies C1 R1 C2 R2 P1 P2 :
    ahead (C1 ++ R1) (C2 ++ R2) P1 P2 ->
    Iupd R1 R2 (update S P1 (strip C1)) (update S P2 (strip C2)).
  Proof.
    intros (V & HV & ->). unfold strip in HV. rewrite !map_app, app_assoc in HV.
    unfold Iupd, ahead, update, strip. rewrite <- fold_left_app.
    apply app_eq_app in HV as (W & [[-> ->]|[-> ->]]); [right|left]; exists W;
      now rewrite fold_left_app.
  Qed.

  Lemma I3_hypace a b :
    unary a -> unary b -> I3 a b -> I3 (hypace S (update S) a) (hypace S (update S) b).
  Proof.
    intros [_ Ua] [_ Ub] (HE & HG & HQ & HU & HO & HT).
    assert (HU' : forall f, Iupd (QuH (hypace S (update S) a) f) (QuH (hypace S (update S) b) f)
                                 (sH (hypace S (update S) a) f) (sH (hypace S (update S) b) f)).
    { intro f. simpl. destruct (HU f); [|apply or_comm]; apply Iupd_applies;
        now rewrite !split_app. }
    do 4 (split; [assumption|]). simpl in *. split; [|congruence]. apply alike_app; [exact HO|].
    erewrite map_ext; [apply A7|]. intro f. simpl. rewrite <- HT in *.
    destruct (Ua f) as (Da & _ & Oa), (Ub f) as (Db & _ & Ob).
    pose proof (rest_is_later (Tg a) _ Da Oa) as La.
    pose proof (rest_is_later (Tg a) _ Db Ob) as Lb.
    destruct (HU' f) as [(V & HV & ->)|(V & HV & ->)]; [symmetry|]; apply later_updates_are_hidden;
      rewrite HV, Forall_app in *; tauto.
  Qed.

  Lemma lemma1 n c : unary c -> unary (steps S (update S) n c).
  Proof. induction n; simpl; auto using unary_env, unary_guest, unary_hypace. Qed.

  Lemma lemma2 n a b :
    unary a -> unary b -> I3 a b -> I3 (steps S (update S) n a) (steps S (update S) n b).
  Proof.
    intros Ua Ub H. induction n; [exact H|]. simpl.
    auto 8 using I3_env, I3_guest, I3_hypace, unary_env, unary_guest, lemma1.
  Qed.

  Theorem theorem3 : secure S sane (update S).
  Proof.
    intros e g1 g2 h p T n HG K1 K2. apply lemma2.
    1, 2: split; [assumption|repeat constructor].
    unfold I3, alike. simpl. intuition. left. now exists [].
  Qed.
End Security.
